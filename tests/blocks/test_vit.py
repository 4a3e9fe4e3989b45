from functools import partial

import pytest
import timm
import torch
from helpers import SMALL_LFSS
from safetensors.torch import save_file

from visionkit.blocks import Backbone, fold
from visionkit.detection import DetectionPipeline, YOLOv7
from visionkit.runtime.engines import OpenVinoEngine
from visionkit.runtime.export import difference, to_openvino
from visionkit.runtime.torch_engine import TorchEngine
from visionkit.saliency import LFSS, SaliencyPipeline

SMALL = {"embed_dim": 48, "depth": 4, "num_heads": 2}


@pytest.mark.parametrize(
    "name", ["vit_small_patch14_reg4_dinov2", "vit_tiny_patch16_224", "vit_base_patch32_clip_224", "test_vit3"]
)
def test_tokens_are_timms_own(name, tmp_path):
    options = {} if name == "test_vit3" else SMALL
    save_file(timm.create_model(name, **options).state_dict(), tmp_path / "weights.safetensors")
    ours = Backbone(name, str(tmp_path / "weights.safetensors"), **options).eval()
    theirs = timm.create_model(name, checkpoint_path=tmp_path / "weights.safetensors", **options).eval()
    side = 16 * theirs.patch_embed.patch_size[0]
    theirs.set_input_size(img_size=(side, side))
    images = torch.rand(1, 3, 256, 256)
    resized = torch.nn.functional.interpolate(images, side, mode="bilinear")
    expected = theirs.forward_intermediates(resized, 1, norm=True, intermediates_only=True)[0]
    torch.testing.assert_close(ours.vit(images)[:, -theirs.embed_dim :], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_dinov2",
        "vit_base_patch16_siglip_224",
        "deit_tiny_distilled_patch16_224",
        "vit_small_patch16_dinov3",
        "eva02_tiny_patch14_224",
        "beit_base_patch16_224",
        "vit_relpos_small_patch16_224",
    ],
)
def test_every_family_gives_a_pyramid_and_uses_all_its_weights(name):
    backbone, images = Backbone(name, pretrained=False, **SMALL), torch.rand(2, 3, 64, 96)
    maps = backbone(images)
    assert [x.shape[1:] for x in maps] == [
        (channels, 64 // stride, 96 // stride)
        for channels, stride in zip(backbone.channels, (4, 8, 16, 32), strict=True)
    ]
    sum(x.square().sum() for x in maps).backward()
    assert [name for name, parameter in backbone.named_parameters() if parameter.grad is None] == []
    expected = backbone.eval()(images)
    torch.testing.assert_close(fold(torch.nn.Sequential(backbone))(images), expected, atol=1e-4, rtol=1e-3)


def test_freezing_counts_quarters_and_spares_the_pyramid():
    backbone = Backbone("vit_small_patch14_dinov2", pretrained=False, **SMALL | {"depth": 8})
    backbone.pretrained = True
    backbone.freeze(3)
    trained = {name for name, parameter in backbone.named_parameters() if parameter.requires_grad}
    assert {".".join(name.split(".")[2:4]) for name in trained if name.startswith("vit")} == {
        *("blocks.6", "blocks.7", "norm.weight", "norm.bias")
    }
    assert set(backbone.pyramid.parameters()).isdisjoint(backbone.pretrained_parameters())
    assert all(parameter.requires_grad for parameter in backbone.pyramid.parameters())


@pytest.mark.parametrize(("task", "name"), [("detection", "test_vit"), ("saliency", "test_vit"), ("detection", "eva")])
def test_both_networks_export_with_a_vit_for_other_sizes(task, name, monkeypatch):
    if name == "eva":  # a family that is tied to one grid
        name = "eva02_tiny_patch14_224"
        monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **SMALL))
    torch.manual_seed(0)
    if task == "detection":
        network = YOLOv7(1, width=0.05, depth=1, levels=3, backbone=name, pretrained=False)
        pipeline = DetectionPipeline(64, [], [])
    else:
        depth = {"depth_widths": (8, 8, 16, 16), "depth_family": "resnet", "centre_depth": True}
        network, pipeline = LFSS(**SMALL_LFSS | depth | {"backbone": name}, position_tables=False), SaliencyPipeline(64)
    engine = TorchEngine(network, "float32")
    assert difference(engine, OpenVinoEngine(to_openvino(engine.network, pipeline)), pipeline) < 1e-4

import pytest
import timm
import torch
from safetensors.torch import save_file

from visionkit.blocks import Backbone, fold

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

"""Users' activations and blocks inside our networks."""

import copy
import json
from functools import partial

import pytest
import torch
from helpers import SMALL_LFSS
from torch import nn
from torch.nn import functional as F

from visionkit import VisionkitError, blocks
from visionkit.blocks.plain import from_plain, to_plain
from visionkit.blocks.upsample import bicubic_by_products
from visionkit.detection import YOLOv7
from visionkit.saliency import LFSS, LGE, MFE, SSE

yolo = partial(YOLOv7, 2, width=0.05, depth=1, levels=3)
lfss = partial(LFSS, **SMALL_LFSS | {"backbone": "edgenext_xx_small", "position_tables": False})


class Gate(nn.Module):
    def __init__(self, dim, reduction=2):
        super().__init__()
        self.reduction, self.conv = reduction, nn.Conv2d(dim, dim, 1)

    def forward(self, x):
        return x * self.conv(x).sigmoid() / self.reduction


class Block(blocks.ConvNormAct):
    """Inherits a `folded` that does not fit it."""

    def __init__(self, c1, c2):
        super().__init__(c1, c2)

    def forward(self, x):
        return super().forward(x) + 1


class Shifted(blocks.ELAN):
    def forward(self, x):
        return super().forward(x) + 1


class Hidden(nn.Module):
    def __init__(self, slope=0.1):
        super().__init__()
        self.a = slope


@pytest.mark.parametrize(
    ("make", "settings", "kind"),
    [
        (lfss, {"parts": {"csa": partial(Gate, reduction=4)}}, Gate),
        (lfss, {"parts": {"aspp": Block, "mfe": Block}}, Block),
        (lfss, {"activation": nn.PReLU}, nn.PReLU),
        (yolo, {"activation": nn.PReLU()}, nn.PReLU),
        (yolo, {"parts": {"activation": partial(nn.Softmax, 1)}}, nn.Softmax),
        (yolo, {"exit_activation": {"_target_": "torch.nn.GELU"}}, nn.GELU),
        (yolo, {"parts": {"elan": Shifted}}, Shifted),
        (yolo, {"parts": {"eelan": Block, "sppcspc": Block}}, Block),
        (yolo, {"parts": {"neck.top_down.0.eelan.first": Block}}, Block),
        (yolo, {"parts": {"down": {"_target_": "torch.nn.Conv2d", "kernel_size": 2, "stride": 2}}}, nn.Conv2d),
    ],
)
def test_a_replaced_part_trains_folds_and_is_recorded(make, settings, kind):
    torch.manual_seed(0)
    network, images = make(**settings), torch.rand(2, 3, 64, 64)
    assert any(type(module) is kind for module in network.modules())
    assert json.loads(json.dumps(network.arguments)) == network.arguments
    sum(x.mean() for x in network(images) if torch.is_tensor(x)).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    for module in network.modules():
        if isinstance(module, nn.PReLU):
            nn.init.uniform_(module.weight, -1, 1)
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network(torch.rand(8, 3, 64, 64))  # with true statistics, every layer shows in the output
        folded = blocks.fold(copy.deepcopy(network))
        torch.testing.assert_close(folded.infer(images), network.eval().infer(images), atol=1e-2, rtol=1e-2)


def test_a_part_keeps_its_own_defaults_and_its_arguments_are_saved():
    assert {x.reduction for x in lfss(parts={"csa": Gate}).modules() if isinstance(x, Gate)} == {2}
    saved = lfss(parts={"csa": partial(Gate, reduction=4)}).arguments["parts"]
    assert saved == {"csa": {"_target_": f"{__name__}.Gate", "reduction": 4}}


def test_an_instance_is_recorded_only_if_it_can_be_built_again():
    for module in (nn.LeakyReLU(0.3), nn.PReLU(init=0.1), nn.Conv2d(2, 3, 1, bias=False), blocks.CSA(8, 2)):
        assert repr(from_plain(json.loads(json.dumps(to_plain(module))))) == repr(module)
    assert "_unknown_" in to_plain(Hidden(0.3)) and "_unknown_" not in to_plain(Hidden())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parts": {"elna": Block}}, "Did you mean 'elan'"),
        ({"parts": {"elan": 3}}, "must be a module"),
        ({"parts": {"elan": partial(Gate, size=1)}}, "Could not build .*Gate as the part elan"),
        ({"parts": {"elan": {"_target_": "absent.Block"}}}, "Could not import"),
        ({"activation": F.relu}, "An activation is"),
        ({"anchors": "fitted"}, "Did you mean 'fit'"),
    ],
)
def test_unusable_parts_are_refused(settings, message):
    with pytest.raises(VisionkitError, match=message):
        yolo(**settings)


def test_anchors_to_fit_start_as_cocos():
    network = yolo(anchors="fit")
    assert network.anchors.equal(yolo().anchors) and network.arguments["anchors"] == "fit"
    network.set_anchors(torch.ones(3, 3, 2).numpy())
    assert yolo(anchors=network.arguments["anchors"]).anchors.equal(network.anchors) and network.anchors.max() == 1


@pytest.mark.parametrize(
    "block",
    [
        blocks.ConvNormAct(4, 8, 3, (2, 1), (1, 2), padding=0, groups=2, bias=True),
        blocks.AsymmetricConv2d(4, 8, 5, 2, 2, groups=4, padding_mode="reflect"),
        blocks.EELAN(4, 4, 4, 8, 2, kernel_size=5, groups=2),
        blocks.ASPP(4, 8, activation=nn.PReLU(8), groups=2),
        MFE(4, 8, activation=nn.GELU),
    ],
    ids=lambda block: type(block).__name__,
)
def test_convolution_arguments_survive_folding(block):
    x = torch.rand(2, 4, 11, 12)
    block(x)
    folded = blocks.fold(nn.Sequential(copy.deepcopy(block)))
    torch.testing.assert_close(folded(x), block.eval()(x), atol=1e-4, rtol=1e-4)
    assert issubclass(SSE, nn.Module) and issubclass(LGE, nn.Module)


def test_a_grouped_dynamic_convolution_mixes_its_kernels():
    block, x = blocks.DynamicConv2d(4, 6, kernels=3, dilation=2, groups=2), torch.rand(1, 4, 7, 7)
    mixture = block.router(x.mean((2, 3))).softmax(1)[0]
    kernel = (block.weight.unflatten(0, (2, 3, 3)) * mixture[:, None, None, None, None]).sum(1).flatten(0, 1)
    torch.testing.assert_close(block(x), F.conv2d(x, kernel, padding=2, dilation=2, groups=2))


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (10, 5)])
def test_bicubic_by_products_equals_torchs(size):
    x, weights = torch.rand(2, 3, *size, requires_grad=True), torch.rand(2, 3, 2 * size[0], 2 * size[1])
    ours, theirs = bicubic_by_products(x), F.interpolate(x, scale_factor=2, mode="bicubic")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (ours, theirs)))

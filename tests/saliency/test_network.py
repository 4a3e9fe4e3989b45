import pytest
import torch
from helpers import SMALL_LFSS
from torch import nn

from visionkit import VisionkitError
from visionkit.saliency import LFSS, saliency_loss


def test_the_papers_network_has_the_releases_size_and_the_texts_settings():
    with torch.device("meta"):
        network = LFSS(pretrained=False)
    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    tables = sum(size for name, size in sizes.items() if name.endswith(".table"))
    assert tables == 2_285_568
    assert sum(sizes.values()) - tables == pytest.approx(160_871_662, rel=0.005)
    assert {m.dilation[0] for m in network.sse.modules() if isinstance(m, nn.Conv2d)} == {1, 3, 6, 9}
    assert {m.kernel_size for m in network.depth.gates.modules() if isinstance(m, nn.Conv2d)} == {(3, 3)}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"depth": False, "dynamic": "mixture"},
        {"backbone": "mobilenetv4_conv_small", "position_tables": False, "depth_widths": (8, 8, 16, 16)},
        {"without": ("convnext", "csa", "mfe")},
        {"without": ("sse", "lge")},
    ],
    ids=str,
)
def test_every_parameter_trains_and_predictions_stand_alone(changes):
    torch.manual_seed(0)
    network, rgb, depth = LFSS(**SMALL_LFSS | changes), torch.rand(2, 3, 67, 100), torch.rand(2, 1, 67, 100)
    with torch.autocast("cpu", torch.bfloat16, enabled=not changes):
        outputs = network(rgb, depth)
    assert [x.shape for x in outputs] == [depth.shape] * 5
    sum(saliency_loss(outputs, depth.round()).values()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    with torch.no_grad():
        together = network.eval()(rgb, depth).main
        assert torch.equal(together, network(rgb, depth).main)
        torch.testing.assert_close(network(rgb[1:], depth[1:]).main, together[1:])
        torch.testing.assert_close(network.infer(rgb, depth), together.sigmoid())


def test_the_depth_guide_starts_idle_and_then_follows_depth_pixel_by_pixel():
    torch.manual_seed(0)
    network, rgb, depth = (
        LFSS(**SMALL_LFSS, depth_guide=True).eval(),
        torch.rand(1, 3, 40, 70),
        torch.rand(1, 1, 40, 70),
    )
    plain = LFSS(**SMALL_LFSS).eval()
    plain.load_state_dict(network.state_dict(), strict=False)
    torch.testing.assert_close(network.infer(rgb, depth), plain.infer(rgb, depth))
    nn.init.constant_(network.guide.bias, 0.25)
    torch.testing.assert_close(network(rgb, depth).main - plain(rgb, depth).main, 2 * depth - 1)
    torch.testing.assert_close(network.infer(rgb), network(rgb, 0 * depth).main.sigmoid())


def test_a_wrong_shape_is_named():
    with pytest.raises(VisionkitError, match=r"\(1, 3, 64, 64\) and \(1, 64, 64\)"):
        LFSS(**SMALL_LFSS)(torch.rand(1, 3, 64, 64), torch.rand(1, 64, 64))


def test_loss_by_hand():
    masks = torch.tensor([[1.0, 1, 0, 0], [0, 0, 0, 0]]).view(2, 1, 2, 2)
    terms = saliency_loss([torch.zeros_like(masks)] * 5, masks)
    assert float(terms["bce"]) == pytest.approx(5 * 0.693147)
    assert float(saliency_loss([torch.zeros_like(masks)], masks, bce=0.1)["bce"]) == pytest.approx(0.0693147)
    assert float(terms["iou"]) == pytest.approx(5 * ((1 - 2 / 4) + (1 - 1 / 3)) / 2)

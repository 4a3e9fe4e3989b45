import math

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

from visionkit import VisionkitError, blocks


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_smish_is_the_published_formula():
    points = [-4.0, -0.5, 0.0, 2.0]
    expected = [x * math.tanh(math.log(1 + 1 / (1 + math.exp(-x)))) for x in points]
    assert blocks.smish(torch.tensor(points)).tolist() == pytest.approx(expected, abs=1e-6)


def test_dynamic_convolution_convolves_each_sample_with_its_mixed_kernel():
    conv, x = blocks.DynamicConv2d(4, 5, stride=2), torch.randn(3, 4, 7, 6)
    nn.init.normal_(conv.bias)
    for sample, output, shares in zip(x, conv(x), conv.router(x.mean((2, 3))).softmax(1), strict=True):
        kernel = torch.einsum("k,koihw->oihw", shares, conv.weight.unflatten(0, (4, 5)))
        torch.testing.assert_close(output, F.conv2d(sample, kernel, shares @ conv.bias, 2, 1))


def test_attention_convolution_is_attention_between_channels():
    conv, x = blocks.AttentionConv2d(4, 6).eval(), torch.randn(2, 4, 5, 7)
    seen = []
    conv.project.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    conv(x)
    expected = F.scaled_dot_product_attention(conv.query(x).flatten(2), *conv.key_value(x).flatten(2).chunk(2, 1))
    torch.testing.assert_close(seen[0].flatten(2), expected)


def test_routing_follows_the_papers_procedure():
    votes, present = torch.randn(3, 5, 4).double(), torch.rand(5).double()
    beta_u, beta_a = torch.randn(2, 3).double()
    r = torch.full((3, 5), 1 / 3).double()
    for t in (1, 2, 3):
        means, activations, densities = [], [], []
        for j in range(3):
            weights = r[j] * present
            mean = weights @ votes[j] / weights.sum()
            sigma = (weights @ (votes[j] - mean) ** 2 / weights.sum() + 1e-6).sqrt()
            cost = (beta_u[j] + sigma.log()).sum() * weights.sum()
            means.append(mean)
            activations.append(torch.sigmoid(0.01 * (1 - 0.95**t) * (beta_a[j] - cost)))
            densities.append(activations[-1] * torch.distributions.Normal(mean, sigma).log_prob(votes[j]).sum(1).exp())
        r = torch.stack(densities) / sum(densities)
    ours = blocks.em_routing(votes[None], present[None], beta_u, beta_a)
    torch.testing.assert_close(ours[0][0], torch.stack(means), atol=1e-4, rtol=0)
    torch.testing.assert_close(ours[1][0], torch.stack(activations), atol=1e-4, rtol=0)


def test_atrous_kernels_get_their_true_gradients_under_autocast():
    """At this width and size, oneDNN's bfloat16 gives wrong ones on a CPU that has it natively."""
    torch.manual_seed(0)
    aspp = blocks.ASPP(24, 24).to(memory_format=torch.channels_last)
    x, gradients = torch.randn(4, 24, 56, 56).to(torch.bfloat16, memory_format=torch.channels_last), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = (aspp(x if mixed else x.float()).float() * x).sum()
        gradients.append(torch.autograd.grad(loss, list(aspp.parameters())))
    torch.testing.assert_close(*gradients)


def test_routing_has_true_gradients_and_runs_in_float32_under_autocast():
    routing, poses, activations = blocks.CapsuleRouting(1, 2), torch.randn(1, 16, 3, 2), torch.rand(1, 1, 3, 2)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = routing(poses, activations).poses
    assert torch.equal(mixed, routing(poses, activations).poses)
    inputs = [x.double().requires_grad_() for x in (poses, activations)]
    assert torch.autograd.gradcheck(routing.double(), inputs, fast_mode=True)


@pytest.mark.parametrize(
    "name", ["pvt_v2_b0", "convnext_atto", "edgenext_xx_small", "resnet18", "mobilenetv4_conv_small"]
)
def test_backbone_from_a_local_file_gives_timms_features(name, tmp_path):
    save_file(timm.create_model(name).state_dict(), tmp_path / "weights.safetensors")
    ours = blocks.Backbone(name, str(tmp_path / "weights.safetensors")).eval()
    theirs = timm.create_model(name, checkpoint_path=tmp_path / "weights.safetensors").eval()
    images = torch.rand(1, 3, 64, 96)
    expected = theirs.forward_intermediates(ours.normalise(images), intermediates_only=True)[-4:]
    torch.testing.assert_close(ours(images), expected)
    torch.testing.assert_close(ours.folded()(images), expected, atol=1e-4, rtol=1e-3)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in ours.folded().modules())
    assert ours.channels == [x.shape[1] for x in expected]


def test_position_tables_do_not_count_as_pretrained():
    backbone = blocks.Backbone("pvt_v2_b0", pretrained=False)
    assert not backbone.pretrained_parameters()
    backbone.pretrained, before = True, set(backbone.parameters())
    backbone.add_position_tables(384)
    assert set(backbone.pretrained_parameters()) == before
    assert sorted(table.shape[-1] for table in set(backbone.parameters()) - before) == [12, 24, 48, 96]


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet81", "Did you mean"), ("hf-hub:someone/resnet18", "no model"), ("mixer_s32_224", "strides")],
)
def test_unusable_backbones_are_refused(name, message):
    with pytest.raises(VisionkitError, match=message):
        blocks.Backbone(name, pretrained=False)


def test_a_failed_download_says_how_to_give_a_file(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(VisionkitError, match="pretrained=FILE"):
        blocks.Backbone("mobilenetv4_conv_small")


def test_a_backbone_whose_layers_are_listed_out_of_order_is_not_folded_wrongly():
    backbone = blocks.Backbone("resnet18", pretrained=False).eval()
    block = backbone.stages[0].layer1[0]
    nn.init.normal_(block.bn2.weight)
    block.conv1, block.conv2 = block._modules.pop("conv1"), block._modules.pop("conv2")
    block.bn1 = block._modules.pop("bn1")  # which now stands after conv2
    nn.init.normal_(block.bn1.bias)
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(backbone.folded()(images), backbone(images))


def test_pyramid_is_the_pools_of_5_9_and_13():
    spp, seen = blocks.SPPCSPC(4, 3), []
    spp.cv5.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    spp(torch.randn(1, 4, 17, 20))
    plain, *pooled = seen[0].chunk(4, 1)
    assert all(torch.equal(x, F.max_pool2d(plain, k, 1, k // 2)) for x, k in zip(pooled, (5, 9, 13), strict=True))

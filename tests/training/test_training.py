import copy
import math
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from helpers import SMALL_LFSS
from torch import nn

from visionkit.blocks import Backbone
from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose
from visionkit.detection import DetectionModule, YOLOv7
from visionkit.saliency import LFSS, SaliencyModule
from visionkit.training import CheapScanner, Cosine, Muon, TimmSyncBatchNorm, Triangle
from visionkit.training.averaging import WeightAverage, recalibrate
from visionkit.training.datasets import EpochSampler
from visionkit.training.depthwise import speed_up_depthwise
from visionkit.training.recompute import recomputing
from visionkit.workflows import fit
from visionkit.workflows.runs import Run


def learning_rates(scheduler, lr, steps, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr)
    schedule, seen = scheduler(optimizer, steps, **settings), []
    for _ in range(steps + 1):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return seen


def test_the_papers_schedules():
    triangle, cosine = learning_rates(Triangle, 0.05, 4), learning_rates(Cosine, 0.01, 600, steps_per_epoch=2)
    assert triangle == pytest.approx([0.0005, 0.02525, 0.05, 0.02525, 0.0005])
    assert [cosine[step] for step in (2, 5, 300, 600)] == pytest.approx([0.005, 0.01, 0.006, 0.002], rel=1e-3)
    assert learning_rates(Cosine, 1, 20, steps_per_epoch=10)[2] > 0.95  # a run of two epochs is not all warm-up


def test_both_pretrained_backbones_get_a_tenth_and_only_weights_decay():
    network = LFSS(**SMALL_LFSS)
    network.colour.backbone.pretrained = network.depth.backbone.pretrained = True
    sgd = partial(torch.optim.SGD, lr=0.05, weight_decay=1e-4)
    module = SaliencyModule(network, optimizer=sgd, scheduler=None, backbone_lr_factor=0.1, frozen=0)
    group_of = {p: group for group in module.configure_optimizers().param_groups for p in group["params"]}
    slow = {p for module in network.modules() if isinstance(module, Backbone) for p in module.pretrained_parameters()}
    for name, parameter in network.named_parameters():
        assert (parameter in slow) == (".backbone." in name and not name.endswith("table"))
        assert group_of[parameter]["lr"] == pytest.approx(0.005 if parameter in slow else 0.05)
        if name.endswith(("bias", "bn.weight", "table", "conv.weight")):
            assert group_of[parameter]["weight_decay"] == (1e-4 if name.endswith("conv.weight") else 0)


def test_synchronised_batch_norm_keeps_the_backbones_activations():
    backbone = Backbone("mobilenetv4_conv_small", pretrained=False).eval()
    images = torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)
    before, converted = backbone(images), TimmSyncBatchNorm().apply(backbone).eval()
    assert all(isinstance(m, nn.SyncBatchNorm) for m in converted.modules() if hasattr(m, "running_mean"))
    torch.testing.assert_close(converted(images), before, atol=0, rtol=0)


def test_average_follows_the_official_decay_for_weights_and_statistics():
    network = nn.BatchNorm1d(1)
    average = WeightAverage(network, 0.9999, 2000)
    network.bias.data += 1
    network.running_mean += 1
    average.update(network, 2000)
    expected = 1 - 0.9999 * (1 - math.exp(-1))
    assert [float(average.network.bias), float(average.network.running_mean)] == pytest.approx([expected] * 2)


def test_recalibration_takes_the_batches_mean_statistics_and_changes_nothing_else():
    network = nn.Sequential(nn.BatchNorm1d(1, momentum=0.03)).eval()
    recalibrate(network, [[torch.tensor([[1.0], [3.0]])], [torch.tensor([[2.0], [6.0]])]])
    (norm,) = network
    assert (float(norm.running_mean), float(norm.running_var), norm.momentum, norm.training) == (3, 5, 0.03, False)


def test_ranks_share_out_the_same_full_batches_and_each_pass_is_another():
    sampler = EpochSampler(range(9), 4, 0)
    alone, (first, second) = list(sampler), (list(EpochSampler(range(9), 4, 0, rank, 2)) for rank in (0, 1))
    assert (first, second) == (alone[::2], alone[1::2])
    assert len(alone) == 12 and {draw.sample for draw in alone} == set(range(9))
    assert [draw.sample for draw in alone] != [draw.sample for draw in sampler]


def test_scanner_depends_on_the_seed_alone_and_leaves_the_object_visible():
    images = torch.full((20, 3, 64, 96), 0.5)
    images[..., 20:40, 30:60] = 0.1
    changed = CheapScanner()(images, range(20))
    torch.testing.assert_close(CheapScanner()(images[:1], [7]), changed[7:8])
    torch.testing.assert_close(CheapScanner(strength=0)(images, range(20)), images)
    assert ((changed - images).abs().mean((1, 2, 3)) > 0.005).all()
    assert (changed[..., 23:37, 33:57].mean((1, 2, 3)) < 0.4 * changed[..., 44:, 33:57].mean((1, 2, 3))).all()
    assert 4 <= (CheapScanner(probability=0.5)(images, range(20)) == images).flatten(1).all(1).sum() <= 16


def test_the_official_average_and_warm_up_leave_a_short_run_its_weights():
    network = nn.Linear(1, 1, bias=False)
    average = WeightAverage(network, 0.9999, 2000)
    for step in range(1, 301):
        network.weight.data.fill_(step)
        average.update(network, step)
    assert float(average.network.weight) > 299


@pytest.mark.parametrize(("images", "batches"), [(205, 1), (790, 2), (2484, 4), (100_000, 4)])
def test_accumulation_leaves_small_data_its_steps(images, batches, tmp_path):
    config = compose("train", Arguments.parse(["experiments=sacs"]))
    assert (
        fit._automatic(config, DetectionModule(nn.Identity()), Run(tmp_path), images)["accumulate_grad_batches"]
        == batches
    )


def test_frozen_stages_keep_their_weights_and_statistics():
    backbone = Backbone("resnet18", pretrained=False)
    backbone.pretrained = True
    module = SaliencyModule(backbone, optimizer=partial(torch.optim.SGD, lr=0.1), scheduler=None, frozen=2)
    before, optimizer = copy.deepcopy(backbone.state_dict()), module.configure_optimizers()
    backbone.train()(torch.rand(2, 3, 64, 64))[-1].square().sum().backward()
    optimizer.step()
    changed = {name.split(".")[1] for name, value in backbone.state_dict().items() if not value.equal(before[name])}
    assert changed == {"2", "3"}


def test_muon_steps_like_torchs_on_fresh_matrices_and_like_adamw_on_the_rest():
    torch.manual_seed(0)
    start = [torch.randn(20, 48), torch.randn(40, 24), torch.randn(4, 48), torch.randn(20, 48)]
    ours, theirs = ([x.clone().requires_grad_() for x in start] for _ in range(2))
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": ours[:3], "use_muon": True}, {"params": ours[3:]}], **settings),
        torch.optim.Muon(theirs[:2], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[2:], **settings),
    ]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            b.grad = torch.randn_like(b)
            a.grad = b.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, first in zip(ours, theirs, start, strict=True):
        assert (a - b).norm() < 0.03 * (b - first).norm()  # torch's works in bfloat16


@pytest.mark.parametrize("make", [lambda: YOLOv7(1, width=0.05, depth=2), lambda: LFSS(**SMALL_LFSS)])
def test_gradient_checkpointing_keeps_less_and_changes_nothing(make):
    plain, images, kept = make(), torch.rand(2, 3, 128, 128), []
    frugal = copy.deepcopy(plain)
    for network in (plain, frugal):
        torch.manual_seed(0)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.nbytes) or x, lambda x: x):
            with recomputing(network) if network is frugal else nullcontext():
                output = network(images)
            output[0].square().mean().backward()
        kept.append(sum(sizes))
    assert kept[1] < 0.5 * kept[0]
    torch.testing.assert_close(*([p.grad for p in network.parameters()] for network in (plain, frugal)))
    torch.testing.assert_close(*([b for b in network.buffers() if b.ndim] for network in (plain, frugal)))


@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-5), (True, 2e-2)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("kernel", "shape"), [(7, (3, 24, 9, 14)), (9, (2, 304, 2, 3)), (5, (1, 40, 1, 1)), (7, (4, 16, 56, 64))]
)
def test_the_faster_depthwise_convolution_has_torchs_gradients(kernel, shape, layout, mixed, tolerance):
    torch.manual_seed(0)
    plain = nn.Conv2d(shape[1], shape[1], kernel, padding=kernel // 2, groups=shape[1], bias=kernel == 7)
    fast = nn.Sequential(copy.deepcopy(plain)).to(memory_format=layout)
    speed_up_depthwise(fast)
    x, gradient = torch.randn(shape).to(memory_format=layout).requires_grad_(), torch.randn(shape)
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        output = fast(x)
    assert "Depthwise" in output.grad_fn.name()
    ours = output, *torch.autograd.grad(output, (x, *fast.parameters()), gradient)
    theirs = plain(x), *torch.autograd.grad(plain(x), (x, *plain.parameters()), gradient)
    assert all((a - b).norm() <= tolerance * b.norm() for a, b in zip(ours, theirs, strict=True))

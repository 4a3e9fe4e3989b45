import json

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert, complete_box_iou_loss

from visionkit.blocks import fold
from visionkit.detection import DetectionLoss, Targets, YOLOv7
from visionkit.detection.network.assign import assign
from visionkit.detection.network.loss import complete_iou
from visionkit.detection.prediction.boxes import select_candidates, suppress
from visionkit.saliency import saliency_loss


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("classes", "training", "folded"), [(80, 166_408_884, 151_687_420), (1, 164_889_240, 150_928_072)]
)
def test_parameter_counts_are_the_official_ones(classes, training, folded):
    with torch.device("meta"):
        network = YOLOv7(classes)
        assert count(network) == training
        assert count(fold(network)) - count(network.auxiliary) == folded


def test_the_sac_papers_changes_reach_their_layers():
    with torch.device("meta"):
        network = YOLOv7(1, exit_activation="mish", upsampling="bicubic")
    mish = [name for name, module in network.named_modules() if isinstance(module, torch.nn.Mish)]
    assert len(mish) == 22 and all(name.endswith("exit.act") for name in mish)
    assert [module.mode for module in network.modules() if isinstance(module, torch.nn.Upsample)] == ["bicubic"] * 3


@pytest.mark.parametrize(
    "arguments",
    [{}, {"levels": 3}, {"backbone": "mobilenetv4_conv_small"}, {"backbone": "convnext_atto", "levels": 3}],
    ids=str,
)
@pytest.mark.parametrize("labels", [[[0, -1], [0, 0]], [[-1, -1], [-1, -1]]], ids=["boxes", "no box"])
def test_every_parameter_trains_and_predictions_stand_alone(arguments, labels):
    torch.manual_seed(0)
    network, images = YOLOv7(1, width=0.05, pretrained=False, **arguments), torch.rand(2, 3, 70, 130)
    boxes = torch.tensor([[[5.0, 5, 40, 60], [0, 0, 0, 0]], [[60, 10, 128, 69], [0, 0, 9, 12]]])
    with torch.autocast("cpu", torch.bfloat16, enabled=not arguments):
        loss = sum(DetectionLoss()(network(images), Targets(boxes, torch.tensor(labels))).values())
    loss.backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())
    together = network.eval().infer(images)
    assert torch.equal(together, network.infer(images))
    torch.testing.assert_close(network.infer(images[1:]), together[1:])
    assert (together[..., 5] == 1).all()  # with one class, the score is the objectness


def test_boxes_that_shrink_to_nothing_keep_the_gradient_finite():
    output = YOLOv7(1, width=0.05)(torch.rand(2, 3, 128, 128))
    logits = torch.full_like(output.lead, -30).requires_grad_()
    targets = Targets(torch.tensor([[[50.0, 50, 90, 90]]] * 2), torch.zeros(2, 1, dtype=torch.long))
    sum(DetectionLoss()(output._replace(lead=logits), targets).values()).backward()
    assert logits.grad.isfinite().all()


def test_decoded_output_is_the_official_codes(official, reference):
    sample = load_file(reference / "yolov7" / "sample.safetensors")
    torch.testing.assert_close(official.infer(sample["images"] / 255), sample["decoded"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", ["one_box_each", "crowded"])
@pytest.mark.parametrize("most_pairs", [10**9, 1])
def test_assignment_and_loss_are_the_official_codes(official, reference, case, most_pairs, monkeypatch):
    monkeypatch.setattr("visionkit.detection.network.assign.MOST_PAIRS", most_pairs)
    sample = load_file(reference / "yolov7" / "sample.safetensors")
    expected = json.loads((reference / "yolov7" / "expected.json").read_text())["loss"][case]
    rows = [sample[f"targets_{case}"][sample[f"targets_{case}"][:, 0] == image] for image in (0, 1)]
    targets = Targets(
        pad_sequence([box_convert(own[:, 2:], "cxcywh", "xyxy") for own in rows], batch_first=True),
        pad_sequence([own[:, 1].long() for own in rows], batch_first=True, padding_value=-1),
    )
    with torch.no_grad():
        output = official(sample["images"] / 255)
    terms = DetectionLoss()(output, targets)
    for name, term in terms.items():
        assert float(term) == pytest.approx(expected[name], rel=1e-4)
    assert 2 * float(sum(terms.values())) == pytest.approx(expected["total_times_batch"], rel=1e-4)
    for head, coarse in (("lead", False), ("auxiliary", True)):
        places, _, positive = assign(output.lead, output.grid, targets, coarse)
        strides = output.grid.priors()[places[positive], 4]
        assert [int((strides == stride).sum()) for stride in (8, 16, 32, 64)] == expected[f"{head}_positives"]


def test_the_losses_never_read_a_value_back():
    """Meta tensors have no values, so anything that would make a GPU wait fails on them."""
    with torch.device("meta"):
        targets = Targets(torch.rand(2, 5, 4), torch.zeros(2, 5, dtype=torch.long))
        terms = DetectionLoss(extent=1)(YOLOv7(3, width=0.05, depth=1)(torch.rand(2, 3, 64, 128)), targets)
        terms |= saliency_loss([torch.rand(2, 1, 8, 8)], torch.rand(2, 1, 8, 8))
    assert [term.shape for term in terms.values()] == [()] * 6


def test_without_per_level_each_object_adds_its_own_box_loss():
    output = YOLOv7(1, width=0.05, depth=1, levels=3)(torch.rand(1, 3, 128, 256))
    output = output._replace(lead=torch.zeros_like(output.lead), auxiliary=torch.zeros_like(output.auxiliary))
    boxes = torch.tensor([[[45.0, 43, 85, 83], [173, 43, 213, 83]]])  # alike on every level's grid
    for per_level, ratio in ((True, 1), (False, 2)):
        one, two = (
            DetectionLoss(per_level=per_level)(output, Targets(boxes[:, :n], torch.zeros(1, n, dtype=torch.long)))
            for n in (1, 2)
        )
        assert float(two["box"] / one["box"]) == pytest.approx(ratio, rel=1e-3)


def test_ciou_and_its_gradient_are_torchvisions():
    torch.manual_seed(0)
    a, b = (box_convert(50 * torch.rand(200, 4) + 1, "xywh", "xyxy").requires_grad_() for _ in range(2))
    ours, theirs = 1 - complete_iou(a, b), complete_box_iou_loss(a, b)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), a) for loss in (ours, theirs)))


def test_extent_teaches_each_class_the_inside_of_its_boxes():
    output = YOLOv7(2, width=0.05, depth=1, levels=3)(torch.rand(1, 3, 128, 160))
    logits = torch.zeros_like(output.auxiliary, requires_grad=True)
    targets = Targets(torch.tensor([[[32.0, 16, 128, 80], [0, 0, 0, 0]]]), torch.tensor([[1, -1]]))
    DetectionLoss(extent=1)(output._replace(auxiliary=logits), targets)["extent"].backward()
    raised = (logits.grad[0, : 16 * 20, 5:] < 0).view(16, 20, 2)
    rows, columns = raised[..., 1].nonzero().T
    assert not raised[..., 0].any() and [rows.min(), rows.max(), columns.min(), columns.max()] == [2, 9, 4, 15]
    assert len(rows) == pytest.approx(3.14 / 4 * 8 * 12, rel=0.1)


def test_voting_averages_a_box_with_its_close_neighbours_of_the_same_class():
    rows = [
        [50, 50, 40, 40, 0.9, 1, 0],
        [54, 50, 40, 40, 0.3, 1, 0],
        [46, 50, 40, 40, 0.8, 0, 1],
        [9, 9, 0, 0, 0.1, 1, 0],
    ]
    boxes, scores, _ = suppress(select_candidates(torch.tensor(rows)), voting=0.7)
    torch.testing.assert_close(torch.tensor(boxes), torch.tensor([[31.0, 30, 71, 70], [26, 30, 66, 70], [9, 9, 9, 9]]))
    assert scores.tolist() == pytest.approx([0.9, 0.8, 0.1])


@pytest.mark.parametrize("seed", range(5))
def test_a_higher_least_score_only_cuts_the_suppressed_list_short(seed):
    rows = torch.rand(900, 8, generator=torch.Generator().manual_seed(seed)) * torch.tensor([99] * 4 + [1] * 4)
    whole, short = (suppress(select_candidates(rows), voting=0.65, least=least) for least in (0, 0.6))
    assert 0 < len(short.scores) < len(whole.scores)
    torch.testing.assert_close(tuple(short), tuple(whole.take(whole.scores >= 0.6)))


def test_the_full_depth_does_not_start_chaotic():
    torch.manual_seed(0)
    network = YOLOv7(1, width=0.1)
    images = torch.nn.functional.interpolate(torch.rand(8, 3, 8, 8), 128, mode="bilinear")
    with torch.no_grad():
        clean, noisy = (
            network.neck(network.backbone(x))[0][0] for x in (images, images + torch.randn_like(images) / 255)
        )
    assert (clean - noisy).norm() < 0.3 * (clean - clean.mean((0, 2, 3), keepdim=True)).norm()

"""Assignment, NMS and voting give the answers of their plain, quadratic forms."""

import tracemalloc

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_iou

from visionkit.detection import Targets
from visionkit.detection.network import assign as assignment
from visionkit.detection.network.anchors import COCO_ANCHORS
from visionkit.detection.network.head import Grid
from visionkit.detection.prediction.boxes import select_candidates, select_on_device, suppress


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize(("classes", "count"), [(1, 200), (3, 60), (2, 1)])
def test_a_crowd_is_assigned_as_if_all_pairs_were_compared(classes, count, coarse, monkeypatch):
    torch.manual_seed(count)
    grid = Grid(torch.tensor(COCO_ANCHORS[:3]) / 2, [(32, 40), (16, 20), (8, 10)])
    corners = torch.rand(2, count, 2) * 220
    labels = torch.randint(classes, (2, count))
    labels[1, count // 2 :] = -1
    targets = Targets(torch.cat([corners, corners + 4 + torch.rand(2, count, 2) * 30], 2), labels)
    lead = torch.randn(2, sum(grid.counts), 5 + classes)
    monkeypatch.setattr(assignment, "MOST_PAIRS", 1)
    positions, owners, positive = assignment.assign(lead, grid, targets, coarse)

    for image in range(2):
        # The repeats of a candidate tie. Each box takes the first ones, which a stable sort over all pairs does too.
        valid = assignment.candidate_anchors(grid, targets, coarse)[1][image].sum()
        logits, real = lead[image, positions[image, :valid]], labels[image][labels[image] >= 0]
        centres, sizes = assignment.decode_boxes(logits, grid.priors()[positions[image, :valid]]).split(2, 1)
        iou = box_iou(targets.boxes[image, : len(real)], torch.cat([centres - sizes / 2, centres + sizes / 2], 1))
        cost = assignment._class_cost(logits[None], real[None])[0] - 3 * (iou + 1e-8).log()
        k = iou.sort(descending=True).values[:, :20].sum(1, keepdim=True).floor().clamp(min=1)
        taken = cost.argsort(dim=1, stable=True).argsort(1) < k
        assert positive[image, :valid].equal(taken.any(0)) and not positive[image, valid:].any()
        if len(real):
            expected = torch.where(taken | (taken.sum(0) > 1), cost, torch.inf).argmin(0)
            assert owners[image][positive[image]].equal(expected[taken.any(0)])


@pytest.mark.parametrize("select", [select_candidates, select_on_device])
@pytest.mark.parametrize("voting", [0.0, 0.3, 0.65])
def test_nms_and_voting_are_torchvisions(select, voting):
    rows = torch.rand(700, 8, generator=torch.Generator().manual_seed(0)) * torch.tensor([99] * 4 + [1] * 4)
    candidates = select(rows, 300, 1.0)
    boxes, scores, labels = map(torch.from_numpy, candidates.found)
    kept = batched_nms(boxes, scores, labels, 0.6)[:300]
    votes = scores * (box_iou(boxes[kept], boxes) > voting) * (labels[kept, None] == labels)
    expected = votes @ boxes / votes.sum(1, keepdim=True), scores[kept], labels[kept]
    torch.testing.assert_close(
        [*map(torch.from_numpy, suppress(candidates, voting=voting))], expected, atol=1e-3, rtol=0
    )


def test_3000_boxes_are_all_kept_and_voted_in_little_memory():
    rng = np.random.default_rng(0)
    centres = np.repeat(np.indices((60, 50)).reshape(2, -1).T * 20, 4, 0) + rng.random((12_000, 2))
    rows = np.column_stack([centres, np.full((12_000, 2), 15), rng.uniform(0.5, 1, 12_000), np.ones(12_000)])
    tracemalloc.start()
    found = suppress(select_candidates(rows.astype("float32"), 300, 0.25), 300, 0.65, threshold=0.25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.boxes) == 3000 and peak < 50e6

"""Lead-guided label assignment, for a whole batch at once."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou

from visionkit.detection.network.anchors import REACH
from visionkit.detection.network.head import ANCHORS_PER_CELL, STRIDES, Grid, decode_boxes

BEST_IOUS = 20
MOST_PAIRS = 30_000_000  # of boxes and candidates at once: a very crowded batch is matched a few images at a time


class Targets(NamedTuple):
    """`boxes` (B, M, 4) as x1, y1, x2, y2 in the input's pixels, and `labels` (B, M), which is −1 in padding."""

    boxes: Tensor
    labels: Tensor


class Assignment(NamedTuple):
    """Three (B, candidates) tensors: each candidate's place in the grid, its box, and whether it is a positive."""

    places: Tensor
    boxes: Tensor
    positive: Tensor


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """(B, N, D) and (B, K) → (B, K, D)."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[2]))


def candidate_anchors(grid: Grid, targets: Targets, coarse: bool) -> tuple[Tensor, Tensor]:
    """The places that the boxes propose, (B, candidates), and which of those count. Repeats are kept.

    A box proposes its centre's cell and the nearer neighbour along each axis; if `coarse`, all four neighbours.
    """
    centres, sizes = box_convert(targets.boxes, "xyxy", "cxcywh").split(2, -1)
    anchor = torch.arange(ANCHORS_PER_CELL, device=centres.device)[:, None]
    axes = torch.eye(2, device=centres.device)
    places, valid = [], []
    starts = accumulate(grid.counts, initial=0)
    for anchors, (rows, columns), stride, start in zip(grid.anchors, grid.shapes, STRIDES, starts, strict=False):
        position = centres[:, :, None] / stride
        nearer = axes * torch.where(position % 1 < 0.5, -1, 1)
        steps = [torch.zeros_like(position), nearer, -nearer] if coarse else [torch.zeros_like(position), nearer]
        x, y = (position.floor() + torch.cat(steps, 2)).long()[:, :, None].unbind(-1)  # (B, M, 1, cells)
        ratio = sizes[:, :, None] / anchors
        fits = (torch.maximum(ratio, 1 / ratio).amax(-1) < REACH) & (targets.labels >= 0)[..., None]
        valid.append((fits[..., None] & (x >= 0) & (x < columns) & (y >= 0) & (y < rows)).flatten(1))
        places.append((start + (anchor * rows + y) * columns + x).flatten(1))
    counted = torch.cat(valid, 1)
    return torch.cat(places, 1) * counted, counted


@torch.no_grad()
def assign(lead: Tensor, grid: Grid, targets: Targets, coarse: bool) -> Assignment:
    """Choose one head's positives from the lead head's logits (B, places, 5 + classes)."""
    places, valid = candidate_anchors(grid, targets, coarse)
    if valid.is_cpu:  # dropping the unused candidates needs their count, which would stall a GPU
        order = valid.argsort(dim=1, descending=True, stable=True)[:, : max(int(valid.sum(1).max()), 1)]
        places, valid = places.gather(1, order), valid.gather(1, order)
    logits = pick(lead, places)
    predicted = box_convert(decode_boxes(logits, grid.priors()[places]), "cxcywh", "xyxy")
    images = max(MOST_PAIRS // (targets.labels.shape[1] * places.shape[1]), 1)
    parts = zip(*(x.split(images) for x in (logits, predicted, valid, *targets)), strict=True)
    owners, positive = zip(*(_match(*part) for part in parts), strict=True)
    return Assignment(places, torch.cat(owners), torch.cat(positive))


def _match(logits: Tensor, predicted: Tensor, valid: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each box takes its k cheapest candidates. Returns each candidate's box, and whether any box took it."""
    pairs = (labels >= 0)[:, :, None] & valid[:, None]  # (B, M, candidates), like all that follows
    iou = torch.where(pairs, box_iou(boxes, predicted), 0)
    cost = torch.where(pairs, _class_cost(logits, labels) - 3 * (iou + 1e-8).log(), torch.inf)

    best = min(BEST_IOUS, cost.shape[2])
    k = iou.topk(best).values.sum(2, keepdim=True).floor().clamp(min=1)
    within_k = torch.arange(best, device=k.device) < k
    taken = torch.zeros_like(pairs).scatter(2, cost.topk(best, largest=False).indices, within_k) & pairs
    takers = taken.sum(1, keepdim=True)
    return torch.where(taken | (takers > 1), cost, torch.inf).min(1).indices, takers[:, 0] > 0


def _class_cost(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of √(class × objectness) against each box's one-hot class, (B, M, candidates)."""
    log_score = F.logsigmoid(logits[..., 4:5])
    if logits.shape[2] > 6:
        log_score = (log_score + F.logsigmoid(logits[..., 5:])) / 2
    log_miss = (-log_score.expm1()).clamp(min=1e-12).log()
    # Every class counts as absent, and the box's own class is then put right.
    return pick((log_miss - log_score).mT, labels.clamp(min=0)) - log_miss.sum(2)[:, None]

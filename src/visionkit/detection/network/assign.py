"""Lead-guided label assignment, for a whole batch at once."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou

from visionkit.detection.network.anchors import REACH
from visionkit.detection.network.head import ANCHORS_PER_CELL, STRIDES, Grid, decode_boxes

BEST_IOUS = 20
MOST_PAIRS = 30_000_000  # of boxes and candidates at once: a very crowded batch is matched an image at a time
GROUP = 48  # the neighbouring boxes that are matched together there, and the most that a CPU matches as one batch


class Targets(NamedTuple):
    """`boxes` (B, M, 4) as x1, y1, x2, y2 in the input's pixels, and `labels` (B, M), which is −1 in padding."""

    boxes: Tensor
    labels: Tensor


class Assignment(NamedTuple):
    """Three (B, candidates) tensors: each candidate's position in the grid, its box, and whether it is a positive."""

    positions: Tensor
    boxes: Tensor
    positive: Tensor


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """(B, N, D) and (B, K) → (B, K, D)."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[2]))


def candidate_anchors(grid: Grid, targets: Targets, coarse: bool) -> tuple[Tensor, Tensor]:
    """The grid positions that the boxes propose, (B, candidates), and which of those count. Repeats are kept.

    A box proposes its centre's cell and the nearer neighbour along each axis; if `coarse`, all four neighbours.
    """
    centres, sizes = box_convert(targets.boxes, "xyxy", "cxcywh").split(2, -1)
    anchor = torch.arange(ANCHORS_PER_CELL, device=centres.device)[:, None]
    axes = torch.eye(2, device=centres.device)
    positions, valid = [], []
    starts = accumulate(grid.counts, initial=0)
    for anchors, (rows, columns), stride, start in zip(grid.anchors, grid.shapes, STRIDES, starts, strict=False):
        position = centres[:, :, None] / stride
        nearer = axes * torch.where(position % 1 < 0.5, -1, 1)
        steps = [torch.zeros_like(position), nearer, -nearer] if coarse else [torch.zeros_like(position), nearer]
        x, y = (position.floor() + torch.cat(steps, 2)).long()[:, :, None].unbind(-1)  # (B, M, 1, cells)
        ratio = sizes[:, :, None] / anchors
        fits = (torch.maximum(ratio, 1 / ratio).amax(-1) < REACH) & (targets.labels >= 0)[..., None]
        valid.append((fits[..., None] & (x >= 0) & (x < columns) & (y >= 0) & (y < rows)).flatten(1))
        positions.append((start + (anchor * rows + y) * columns + x).flatten(1))
    counted = torch.cat(valid, 1)
    return torch.cat(positions, 1) * counted, counted


@torch.no_grad()
def assign(lead: Tensor, grid: Grid, targets: Targets, coarse: bool) -> Assignment:
    """Choose one head's positives from the lead head's logits (B, positions, 5 + classes)."""
    positions, valid = candidate_anchors(grid, targets, coarse)
    if valid.is_cpu:  # dropping the unused candidates needs their count, which would stall a GPU
        order = valid.argsort(dim=1, descending=True, stable=True)[:, : max(int(valid.sum(1).max()), 1)]
        positions, valid = positions.gather(1, order), valid.gather(1, order)
    logits = pick(lead, positions)
    predicted = box_convert(decode_boxes(logits, grid.priors()[positions]), "cxcywh", "xyxy")
    most = targets.labels.shape[1]
    if most * positions.numel() <= MOST_PAIRS and not (valid.is_cpu and most > GROUP):
        return Assignment(positions, *_match(logits, predicted, valid, *targets))
    images = zip(positions, logits, predicted, valid, *targets, strict=True)
    owners, positive = zip(*(_match_crowd(*image) for image in images), strict=True)
    return Assignment(positions, torch.stack(owners), torch.stack(positive))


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


def _match_crowd(
    positions: Tensor, logits: Tensor, predicted: Tensor, valid: Tensor, boxes: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """`_match` for one image, in time that is linear in its boxes.

    The repeats of a candidate are compared once, so there are never more than the grid holds. A group of boxes meets
    only those that reach into it, since missing a box altogether costs 55, far more than any overlap.
    """
    owners, takers, cheapest_box = (torch.zeros_like(positions) for _ in range(3))
    slots = valid.nonzero()[:, 0]
    if not len(slots):
        return owners, takers > 0
    slots = slots[positions[slots].argsort(stable=True)]
    repeats = positions[slots].unique_consecutive(return_counts=True)[1]
    starts = repeats.cumsum(0) - repeats
    logits, predicted = logits[slots[starts]], predicted[slots[starts]]
    class_cost = _class_cost(logits[None], torch.arange(logits.shape[1] - 5, device=labels.device)[None])[0]
    last_resort = class_cost.argmin(1)  # what a box takes when it overlaps none
    least_cost, least_box = torch.full_like(class_cost[0], torch.inf), torch.zeros_like(repeats)

    for group in _neighbourhoods(boxes, (labels >= 0).nonzero()[:, 0]):
        own = boxes[group]
        reaches = ((predicted[:, :2] < own[:, 2:].amax(0)) & (predicted[:, 2:] > own[:, :2].amin(0))).all(1)
        near = reaches.index_fill(0, last_resort[labels[group]], True).nonzero()[:, 0]
        iou = box_iou(own, predicted[near])
        cost = class_cost[labels[group, None], near] - 3 * (iou + 1e-8).log()

        best, _, exists = _best_repeats(iou, repeats[near])
        k = (iou.gather(1, best) * exists).sum(1, keepdim=True).floor().clamp(min=1)
        best, repeat, exists = _best_repeats(-cost, repeats[near])
        row, rank = (exists & (torch.arange(BEST_IOUS, device=k.device) < k)).nonzero().T
        taken = slots[starts[near[best[row, rank]]] + repeat[row, rank]]
        owners[taken] = group[row]
        takers.index_add_(0, taken, torch.ones_like(taken))

        lowest, row = cost.min(0)
        least_box[near] = torch.where(lowest < least_cost[near], group[row], least_box[near])
        least_cost[near] = least_cost[near].minimum(lowest)
    cheapest_box[slots] = least_box.repeat_interleave(repeats)
    return torch.where(takers > 1, cheapest_box, owners), takers > 0


def _neighbourhoods(boxes: Tensor, chosen: Tensor) -> Iterator[Tensor]:
    """The indices `chosen` in groups of boxes that lie close together: strips of the image, cut into pieces."""
    for strip in chosen[boxes[chosen, 1].argsort()].chunk(math.ceil(math.sqrt(len(chosen) / GROUP))):
        yield from strip[boxes[strip, 0].argsort()].split(GROUP)


def _best_repeats(values: Tensor, repeats: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's `BEST_IOUS` largest values, if column i stood there `repeats[i]` times.

    Returns three (rows, BEST_IOUS) tensors: the column, which of its repeats, and whether the row has that many.
    """
    columns = values.topk(min(BEST_IOUS, values.shape[1])).indices
    ends = repeats[columns].cumsum(1)
    ranks = torch.arange(BEST_IOUS, device=values.device).repeat(len(values), 1)
    which = torch.searchsorted(ends, ranks, right=True).clamp(max=columns.shape[1] - 1)
    return columns.gather(1, which), ranks - (ends - repeats[columns]).gather(1, which), ranks < ends[:, -1:]


def _class_cost(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of √(class × objectness) against each box's one-hot class, (B, M, candidates)."""
    log_score = F.logsigmoid(logits[..., 4:5])
    if logits.shape[2] > 6:
        log_score = (log_score + F.logsigmoid(logits[..., 5:])) / 2
    log_miss = (-log_score.expm1()).clamp(min=1e-12).log()
    # Every class counts as absent, and the box's own class is then put right.
    return pick((log_miss - log_score).mT, labels.clamp(min=0)) - log_miss.sum(2)[:, None]

"""LFSS's loss."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F


def saliency_loss(outputs: Tensor | Iterable[Tensor], masks: Tensor, bce: float = 1.0) -> dict[str, Tensor]:
    """Binary cross-entropy and the per-image IoU loss 1 − (I + 1)/(U + 1), each summed over the outputs.

    The outputs are logits (B, 1, H, W), and `masks` has that shape in 0..1. The loss is the sum of the two terms.
    A gain `bce` below the paper's 1 leaves more to the IoU term, which gives maps with less grey in them.
    """
    logits = torch.cat([outputs] if isinstance(outputs, Tensor) else list(outputs), 1).float()
    maps = logits.sigmoid()
    intersection = (maps * masks).sum((2, 3))
    union = maps.sum((2, 3)) + masks.sum((2, 3)) - intersection
    return {
        "bce": bce * F.binary_cross_entropy_with_logits(logits, masks.expand_as(logits)) * logits.shape[1],
        "iou": (1 - (intersection + 1) / (union + 1)).mean(0).sum(),
    }

"""Saliency measures over a set of images."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from visionkit.errors import VisionkitError
from visionkit.media.pixels import resize_image, size_of
from visionkit.saliency.evaluation.measures import Measures, measure, named_measures


class SaliencyMetrics(Metric):
    """S-measure, max, mean and adaptive F and E, weighted F and MAE, each map scored at its mask's size.

    Max F and max E are the maximum of the mean of the images' curves. `weighted=False` leaves out weighted F, which
    takes most of the time.

    >>> masks = torch.zeros(1, 8, 8); masks[:, 2:5, 2:6] = 1
    >>> metrics = SaliencyMetrics(); metrics.update(0.5 * masks, masks)
    >>> round(float(metrics.compute()["s_measure"]), 4)
    1.0
    """

    full_state_update = False
    is_differentiable = False
    scalars: Tensor
    curve_sums: Tensor
    images: Tensor

    def __init__(self, weighted: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weighted = weighted
        self.add_state("scalars", torch.zeros(5, dtype=torch.float64), "sum")
        self.add_state("curve_sums", torch.zeros(4, 256, dtype=torch.float64), "sum")
        self.add_state("images", torch.tensor(0), "sum")
        self.last: Measures | None = None

    def update(self, maps: Iterable[Tensor], masks: Iterable[Tensor]) -> None:
        """(B, H, W) tensors, or lists of (H, W) ones of any sizes. Maps are in 0..1, or uint8 levels.

        Masks are boolean, 0..1 or 0..255. `last` keeps the last image's own measures.
        """
        for one_map, one_mask in zip(maps, masks, strict=True):
            levels, mask = _plane(one_map), _plane(one_mask)
            if levels.dtype != np.uint8:
                if not (levels.min() >= 0 and levels.max() <= 1):
                    raise VisionkitError("Saliency maps must lie in 0..1. Apply a sigmoid to logits.")
                levels = np.rint(levels * 255.0).astype(np.uint8)
            if mask.dtype != bool:
                mask = mask > (128 if mask.max() > 1 else 128.5 / 255)
            self.last = measure(resize_image(levels, size_of(mask)), mask, self.weighted)
            self.scalars += torch.from_numpy(self.last.scalars).to(self.scalars)
            self.curve_sums += torch.from_numpy(self.last.curves).to(self.curve_sums)
            self.images += 1

    def compute(self) -> dict[str, Tensor]:
        scalars, curves = ((sums / self.images).numpy(force=True) for sums in (self.scalars, self.curve_sums))
        values = named_measures(scalars, *curves[2:])
        if not self.weighted:
            del values["weighted_f"]
        return {name: self.scalars.new_tensor(value) for name, value in values.items()}

    def curves(self) -> dict[str, Tensor]:
        """The mean "precision", "recall", "f" and "e" for the thresholds 0 to 255."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            return dict(zip(("precision", "recall", "f", "e"), self.curve_sums / self.images, strict=True))


def _plane(x: Tensor) -> np.ndarray:
    x = torch.as_tensor(x).detach().cpu()
    x = x[0] if x.ndim == 3 and len(x) == 1 else x
    if x.ndim != 2:
        raise VisionkitError(f"Maps and masks must be (B, H, W), but one of them is {tuple(x.shape)}.")
    return np.ascontiguousarray((x.float() if x.is_floating_point() else x).numpy())

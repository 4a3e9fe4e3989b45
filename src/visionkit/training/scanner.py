"""The look of a cheap ultrasound scanner, for whole batches on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from kornia.filters import filter2d_separable, get_gaussian_kernel1d
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class CheapScanner:
    """Blur, speckle, a wrong gain and an acoustic shadow, on a fraction `probability` of the images.

    At `strength` 1 the blur's σ is up to 0.8% of the width, the speckle's spread up to 35%, the gain 0.6 to 1.6, and
    the shadow takes up to 60% of the brightness. All but the blur multiply, so an object keeps its relative contrast.
    """

    strength: float = 1.0
    probability: float = 1.0

    def __call__(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        """(B, C, H, W) in 0..1 → the same. An image's change depends on its seed alone."""
        height, width = images.shape[2:]
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        draws = torch.stack([torch.rand(7, generator=generator) for generator in generators]).to(images)
        grain = torch.stack([torch.randn(1, height // 3 + 1, width // 4 + 1, generator=g) for g in generators])
        chosen, blur, speckle, gain, darkness, place, spread = draws.T[..., None, None, None]

        sigma = 0.008 * width * self.strength
        kernel = get_gaussian_kernel1d(
            2 * min(int(3 * sigma) + 1, min(height, width) // 2) + 1, blur[:, 0, 0] * sigma + 0.01
        )
        changed = filter2d_separable(images.contiguous(), kernel, kernel, border_type="replicate")
        grain = F.interpolate(grain.to(images), (height, width), mode="bilinear")
        changed = changed * (0.35 * self.strength * speckle * grain).exp() * 1.6 ** (self.strength * (2 * gain - 1))

        # The shadow is a wedge that spreads from the probe, above the top edge.
        y, x = (torch.linspace(0, 1, side).to(images) for side in (height, width))
        bearing = (x - 0.5) / (y[:, None] + 0.3)
        wedge = (-(((bearing - (place - 0.5)) / (0.04 + 0.1 * spread)) ** 2)).exp()
        changed = changed * (1 - 0.6 * darkness * wedge) ** self.strength
        return torch.where(chosen < self.probability, changed.clamp(0, 1), images)

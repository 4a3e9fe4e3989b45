"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks.conv import ConvNormAct

EPS = 1e-6


class Capsules(NamedTuple):
    """A grid of capsules: `poses` (B, types·16, H, W), one 4×4 matrix after another; `activations` (B, types, H, W)."""

    poses: Tensor
    activations: Tensor


class PrimaryCapsules(nn.Module):
    """Poses bn(conv(x)) and activations sigmoid(bn(conv(x))) of a map.

    (B, in_channels, H, W) → (B, 16·types, H, W) and (B, types, H, W).

    >>> [tuple(part.shape) for part in PrimaryCapsules(4, types=8)(torch.rand(1, 4, 5, 7))]
    [(1, 128, 5, 7), (1, 8, 5, 7)]
    """

    def __init__(self, in_channels: int, types: int = 8, kernel_size: int = 5) -> None:
        super().__init__()
        self.poses = ConvNormAct(in_channels, types * 16, kernel_size, activation="identity")
        self.activations = ConvNormAct(in_channels, types, kernel_size, activation="identity")

    def forward(self, x: Tensor) -> Capsules:
        return Capsules(self.poses(x), self.activations(x).sigmoid())


def em_routing(
    votes: Tensor, activations: Tensor, beta_u: Tensor, beta_a: Tensor, iterations: int = 3
) -> tuple[Tensor, Tensor]:
    """Fit one Gaussian per output capsule to the votes that it gets from the input capsules.

    `votes` is (N, outputs, inputs, D), `activations` (N, inputs), and the costs `beta_u` and `beta_a` (outputs,).
    Returns the means (N, outputs, D) and the activations (N, outputs).

    Each iteration takes μ and σ² as the votes' mean and variance, weighted by r·a; the output's activation as
    sigmoid(λ·(βₐ − Σ(βᵤ + ln σ)·Σ r·a)); and the next assignments r as the posterior over the outputs.

    >>> [tuple(x.shape) for x in em_routing(torch.rand(5, 2, 9, 16), torch.rand(5, 9), torch.zeros(2), torch.zeros(2))]
    [(5, 2, 16), (5, 2)]
    """
    assignments = torch.full_like(votes[..., 0], 1 / votes.shape[1])
    for t in range(1, iterations + 1):
        weights = assignments * activations[:, None]
        mass = weights.sum(2, keepdim=True)
        fractions = (weights / (mass + EPS))[:, :, None]
        mean = fractions @ votes
        deviation = (votes - mean).square()
        variance = (fractions @ deviation)[:, :, 0] + EPS
        # The summed axis is kept: OpenVINO miscompiles the sum without it when the input's size is free.
        log_sigma = 0.5 * variance.log().sum(2, keepdim=True)
        cost = (votes.shape[3] * beta_u[:, None] + log_sigma) * mass
        logits = 0.01 * (1 - 0.95**t) * (beta_a[:, None] - cost)
        if t < iterations:
            log_density = -(deviation @ (0.5 / variance)[..., None])[..., 0] - log_sigma
            assignments = (F.logsigmoid(logits) + log_density).softmax(1)
    return mean[:, :, 0], logits[..., 0].sigmoid()


class CapsuleRouting(nn.Module):
    """A convolutional capsule layer: each capsule in a window votes pose · W, and `em_routing` weighs the votes.

    Poses (B, 16·in_types, H, W) and activations (B, in_types, H, W) → `Capsules` of `out_types`, on a grid of
    ⌈H/stride⌉ × ⌈W/stride⌉. Runs in float32 or wider.

    >>> capsules = PrimaryCapsules(4, types=8)(torch.rand(1, 4, 5, 7))
    >>> [tuple(part.shape) for part in CapsuleRouting(8, 2)(*capsules)]
    [(1, 32, 3, 4), (1, 2, 3, 4)]
    """

    def __init__(
        self, in_types: int = 8, out_types: int = 8, kernel_size: int = 3, stride: int = 2, iterations: int = 3
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.iterations = kernel_size, stride, iterations
        self.weight = nn.Parameter(0.5 * torch.randn(out_types, kernel_size**2 * in_types, 4, 4))
        self.beta_u = nn.Parameter(torch.zeros(out_types))
        self.beta_a = nn.Parameter(torch.zeros(out_types))

    def forward(self, poses: Tensor, activations: Tensor) -> Capsules:
        dtype = torch.promote_types(poses.dtype, torch.float32)
        with torch.autocast("cpu" if poses.is_meta else poses.device.type, enabled=False):
            windows = self._windows(poses.to(dtype))
            matrices = windows.reshape(-1, *self.weight.shape[1:])
            votes = torch.einsum("nirk,oikc->noirc", matrices, self.weight.to(dtype)).flatten(3).contiguous()
            present = self._windows(activations.to(dtype)).flatten(0, 2)
            routed = em_routing(votes, present, self.beta_u.to(dtype), self.beta_a.to(dtype), self.iterations)
        return Capsules(*(x.reshape(*windows.shape[:3], -1).permute(0, 3, 1, 2).to(poses.dtype) for x in routed))

    def _windows(self, x: Tensor) -> Tensor:
        """(B, C, H, W) → (B, H', W', kernel²·C). The padding has activation 0, so it casts no vote."""
        padded = F.pad(x, [self.kernel_size // 2] * 4).permute(0, 2, 3, 1)
        shifts = [slice(start, start + 1 - self.kernel_size or None, self.stride) for start in range(self.kernel_size)]
        return torch.cat([padded[:, rows, columns] for rows in shifts for columns in shifts], 3)

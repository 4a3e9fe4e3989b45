"""Upsampling that trains quickly on a GPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Upsample(nn.Upsample):
    """`nn.Upsample` by a factor of 2. CUDA's bicubic backward pass walks the batch and the channels one by one, so
    training there uses `bicubic_by_products`."""

    def __init__(self, mode: str = "nearest") -> None:
        super().__init__(scale_factor=2, mode=mode)

    def forward(self, x: Tensor) -> Tensor:
        if self.mode == "bicubic" and x.is_cuda and x.requires_grad:
            return bicubic_by_products(x)
        return super().forward(x)


def bicubic_by_products(x: Tensor) -> Tensor:
    """Bicubic upsampling as a matrix product along each axis. (B, C, H, W) → (B, C, 2H, 2W), channels-last."""
    batch, channels, height, width = x.shape
    wide = _doubling(width, x) @ x.permute(0, 2, 3, 1)
    return (_doubling(height, x) @ wide.flatten(2)).view(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def _doubling(side: int, like: Tensor) -> Tensor:
    """The (2·side, side) matrix that upsamples one axis."""
    identity = torch.eye(side, device=like.device)[None, None]
    return F.interpolate(identity, (2 * side, side), mode="bicubic")[0, 0].to(like.dtype)

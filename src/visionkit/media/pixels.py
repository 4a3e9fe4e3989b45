"""Pictures in memory: whatever a caller holds, as plain arrays."""

from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from visionkit.errors import VisionkitError


def size_of(pixels: np.ndarray) -> tuple[int, int]:
    """(width, height)."""
    return pixels.shape[1], pixels.shape[0]


def resize_image(pixels: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Bilinear, after halving by averages while the picture is twice too large, so that speckle does not alias."""
    while pixels.shape[1] >= 2 * size_wh[0] and pixels.shape[0] >= 2 * size_wh[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return pixels if size_of(pixels) == size_wh else cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR)


def fitted_size(size_wh: tuple[int, int], side: int) -> tuple[int, int]:
    """The size scaled so that its longer side is `side`."""
    width, height = (max(round(x * side / max(size_wh)), 1) for x in size_wh)
    return width, height


def scale_to(pixels: np.ndarray, side: int) -> np.ndarray:
    """The picture with its longer side at `side`."""
    return resize_image(pixels, fitted_size(size_of(pixels), side))


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """The picture with its longer side at most `side`."""
    return scale_to(pixels, min(side, max(pixels.shape[:2])))


def as_array(picture: Any) -> np.ndarray:
    """A PIL image, a tensor (C, H, W) or an array (H, W, C) → (H, W) or (H, W, 3), in its own number type."""
    if isinstance(picture, Image.Image):
        picture = ImageOps.exif_transpose(picture)
        picture = picture if picture.mode.startswith(("I", "F")) or picture.mode == "L" else picture.convert("RGB")
    elif hasattr(picture, "detach"):
        picture = (picture.float() if picture.is_floating_point() else picture).detach().cpu()
    pixels = np.asarray(picture)
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif" or pixels[0, 0].size > 4:
        raise VisionkitError(
            "Expected one picture, as a path, a PIL image, an array (H, W, 3) or a tensor (3, H, W), "
            f"but got {type(picture).__name__} of shape {pixels.shape}."
        )
    if pixels.ndim == 3:  # alpha is dropped
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return pixels


def used_bits(pixels: np.ndarray) -> int:
    """The fewest of 8, 10, 12… bits that hold the brightest pixel."""
    bits = max(int(pixels.max()).bit_length(), 8)
    return bits + bits % 2


def to_8_bit(pixels: np.ndarray) -> np.ndarray:
    """Floats under 1.5 are taken as 0..1. Larger numbers are scaled by their `used_bits`."""
    if pixels.dtype == np.uint8:
        return pixels
    peak = float(pixels.max())
    if not np.isfinite(peak) or pixels.min() < -0.1:
        raise VisionkitError(
            "The picture has negative or non-finite values. Give it as 0..1 or 0..255, not normalised."
        )
    full = 1 if pixels.dtype.kind in "bf" and peak < 1.5 else 2 ** used_bits(pixels) - 1
    return (pixels.astype(np.float32) * (255 / full)).round().clip(0, 255).astype(np.uint8)


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """(H, W) or (H, W, 3) of any number type → (H, W, 3) uint8."""
    pixels = np.ascontiguousarray(to_8_bit(pixels))
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def is_coloured(pixels: np.ndarray) -> bool:
    """Whether the channels differ by more than compression would make them."""
    return pixels.ndim == 3 and bool(np.ptp(to_8_bit(pixels), axis=2).max() > 64)

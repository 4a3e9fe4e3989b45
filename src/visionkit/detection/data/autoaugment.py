"""AutoAugment (Cubuk et al., 2019) for images with boxes. The policy tables are torchvision's."""

import math
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms import AutoAugment, AutoAugmentPolicy

from visionkit.detection.geometry import Labelled, clip, sides, warp
from visionkit.errors import require_choice
from visionkit.media.pixels import size_of

SUB_POLICIES = 25
VISIBLE = 0.25  # the fraction of its contrast that an object must keep
Step = tuple[str, float, int | None]  # an operation, its probability, and its magnitude from 0 to 9

# Each takes a strength from −1 to 1. Those that have no direction use its size.
_COLOUR: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "AutoContrast": lambda image, _: ImageOps.autocontrast(image),
    "Equalize": lambda image, _: ImageOps.equalize(image),
    "Invert": lambda image, _: ImageOps.invert(image),
    "Posterize": lambda image, s: ImageOps.posterize(image, 8 - round(4 * abs(s))),
    "Solarize": lambda image, s: ImageOps.solarize(image, math.ceil(255 * (1 - abs(s)) - 1e-6)),
    "Brightness": lambda image, s: ImageEnhance.Brightness(image).enhance(1 + 0.9 * s),
    "Color": lambda image, s: ImageEnhance.Color(image).enhance(1 + 0.9 * s),
    "Contrast": lambda image, s: ImageEnhance.Contrast(image).enhance(1 + 0.9 * s),
    "Sharpness": lambda image, s: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * s),
}
_GEOMETRY: dict[str, Callable[[float, int, int], object]] = {
    "Rotate": lambda s, w, h: cv2.getRotationMatrix2D((w / 2, h / 2), 30 * s, 1),
    "ShearX": lambda s, w, h: [[1, 0.3 * s, -0.15 * s * h], [0, 1, 0]],
    "ShearY": lambda s, w, h: [[1, 0, 0], [0.3 * s, 1, -0.15 * s * w]],
    "TranslateX": lambda s, w, h: [[1, 0, 150 / 331 * w * s], [0, 1, 0]],
    "TranslateY": lambda s, w, h: [[1, 0, 0], [0, 1, 150 / 331 * h * s]],
}


@cache
def policy(name: str) -> list[tuple[Step, Step]]:
    """The 25 sub-policies that were learned on "imagenet", "cifar10" or "svhn"."""
    require_choice("AutoAugment policy", name, [member.value for member in AutoAugmentPolicy])
    return AutoAugment(AutoAugmentPolicy(name)).policies


def operate(sample: Labelled, operation: str, strength: float) -> Labelled:
    if operation in _GEOMETRY:
        size_wh = size_of(sample.image)
        return warp(sample, np.array(_GEOMETRY[operation](strength, *size_wh), float), size_wh)
    return sample._replace(image=np.asarray(_COLOUR[operation](Image.fromarray(sample.image), strength)))


def apply_sub_policy(
    sample: Labelled, steps: tuple[Step, Step], rng: np.random.Generator, keep_visible: bool = True
) -> Labelled:
    """Run each step with its probability. With `keep_visible`, one that wipes out an object leaves the plain image."""
    result = sample
    for operation, probability, magnitude in steps:
        if rng.random() < probability:
            before, result = result, operate(result, operation, (magnitude or 0) / 9 * rng.choice((-1, 1)))
            if keep_visible and operation in _COLOUR and (contrasts(result) < VISIBLE * contrasts(before)).any():
                return sample
    return result


def contrasts(sample: Labelled) -> np.ndarray:
    """How much each object stands out: the spread of an 8×8 copy of its box and surroundings, which has no speckle."""
    margins = np.tile(sides(sample.boxes), 2) * (-0.25, -0.25, 0.25, 0.25) + (0, 0, 1, 1)
    windows = clip(sample.boxes + margins, size_of(sample.image)).astype(int)
    patches = (
        cv2.resize(sample.image[y1:y2, x1:x2], (8, 8), interpolation=cv2.INTER_AREA) for x1, y1, x2, y2 in windows
    )
    return np.array([cv2.meanStdDev(patch)[1].max() for patch in patches])

"""YOLOv7's augmentation, and the sac paper's AutoAugment before it, on uint8 images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import cv2
import numpy as np

from visionkit.detection.data.autoaugment import SUB_POLICIES, apply_sub_policy, policy
from visionkit.detection.data.flips import safe_flips
from visionkit.detection.data.validate import MAX_BOXES
from visionkit.detection.geometry import GREY, Labelled, clip, sides, warp
from visionkit.errors import require_choice
from visionkit.media.colour import jitter_hsv
from visionkit.media.pixels import size_of


@dataclass(frozen=True)
class DetectionAugment:
    """The defaults are the official recipe.

    Args:
        mosaic: The probability that four images are joined around a random point.
        mixup: The probability that a mosaic is blended with a second one.
        scale: The picture is scaled by up to 1 ± this.
        stretch: And made wider or narrower, at equal area, by a factor of up to 1 + this.
        shift: And moved by up to this fraction of the input's side.
        rotate: And turned by up to this many degrees.
        flip: The probability of a mirror image. "auto" is 0.5, unless the data shows that it changes a class.
        flip_vertical: The probability of an upside-down one. "auto" is 0.5 with one class, or if the data shows that
            it changes no class. `fitted` looks at the data. Until then, "auto" flips nothing.
        hsv: The largest relative change in hue, saturation and value.
        autoaugment: The policy, "imagenet", "cifar10" or "svhn", that each image passes through first.
        sub_policy: "random" draws one each time. "each" gives an image all 25 in turn, one an epoch.
        keep_visible: Whether to use the plain image when a sub-policy wipes out an object's contrast.
    """

    mosaic: float = 1.0
    mixup: float = 0.15
    scale: float = 0.9
    stretch: float = 0.0
    shift: float = 0.2
    rotate: float = 0.0
    flip: float | Literal["auto"] = 0.5
    flip_vertical: float | Literal["auto"] = 0.0
    hsv: tuple[float, float, float] = (0.015, 0.7, 0.4)
    autoaugment: str | None = None
    sub_policy: str = "random"
    keep_visible: bool = True

    def __post_init__(self) -> None:
        require_choice("sub_policy", self.sub_policy, ("random", "each"))
        for given in (self.flip, self.flip_vertical):
            if isinstance(given, str):
                require_choice("flip", given, ["auto"])
        if self.autoaugment:
            policy(self.autoaugment)

    def fitted(self, load: Callable[[int], Labelled], samples: int, num_classes: int) -> Self:
        """This augmentation with a number for each flip that is "auto". `load` gives any of the `samples`."""
        if "auto" not in (self.flip, self.flip_vertical):
            return self
        flip, flip_vertical = (
            (0.5 if safe else 0.0) if given == "auto" else given
            for given, safe in zip((self.flip, self.flip_vertical), safe_flips(load, samples, num_classes), strict=True)
        )
        return replace(self, flip=flip, flip_vertical=flip_vertical)

    def __call__(
        self,
        load: Callable[[int], Labelled],
        index: int,
        samples: int,
        size_wh: tuple[int, int],
        epoch: int,
        rng: np.random.Generator,
    ) -> Labelled:
        """An example of image `index`. `load` gives any of the `samples`, no longer than the longer of `size_wh`."""

        def source(index: int) -> Labelled:
            if not self.autoaugment:
                return load(index)
            choice = (index + epoch) % SUB_POLICIES if self.sub_policy == "each" else rng.integers(SUB_POLICIES)
            return apply_sub_policy(load(index), policy(self.autoaugment)[choice], rng, self.keep_visible)

        def mosaic_of(first: int) -> Labelled:
            indices = rng.permutation([first, *rng.integers(samples, size=3)])
            return self._place(mosaic([source(int(i)) for i in indices], max(size_wh), rng), size_wh, rng)

        result = None
        if rng.random() < self.mosaic:
            result = mosaic_of(index)
            if rng.random() < self.mixup:
                result = mix(result, mosaic_of(int(rng.integers(samples))), rng.beta(8, 8))
        if result is None or len(result.boxes) > MAX_BOXES:
            result = self._place(source(index), size_wh, rng)
        return result._replace(image=jitter_hsv(result.image, self.hsv, rng))

    def _place(self, sample: Labelled, size_wh: tuple[int, int], rng: np.random.Generator) -> Labelled:
        """One warp that turns, scales and flips the picture about its centre, and puts that near the input's."""
        scale, angle, *shift = rng.uniform(-1, 1, 4) * (self.scale, self.rotate, self.shift, self.shift)
        probabilities = [0 if given == "auto" else given for given in (self.flip, self.flip_vertical)]
        flips = np.where(rng.random(2) < probabilities, -1, 1)
        aspect = (1 + self.stretch) ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        linear = cv2.getRotationMatrix2D((0, 0), angle, 1 + scale)[:, :2] * flips * aspect
        offset = np.floor(size_wh * (0.5 + np.array(shift)) - linear @ size_of(sample.image) / 2)
        return warp(sample, np.column_stack([linear, offset]), size_wh)


def mosaic(four: list[Labelled], size: int, rng: np.random.Generator) -> Labelled:
    """Four images that meet at a random point of a square of twice the `size`."""
    canvas = np.full((2 * size, 2 * size, 3), GREY, np.uint8)
    centre = rng.integers(size // 2, 3 * size // 2, 2)
    boxes = []
    for (image, own, _), before in zip(four, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        x, y = centre - np.multiply(before, size_of(image))
        x1, y1, x2, y2 = clip(np.array([x, y, x + image.shape[1], y + image.shape[0]]), size_of(canvas))
        canvas[y1:y2, x1:x2] = image[y1 - y : y2 - y, x1 - x : x2 - x]
        boxes.append(own + np.array([x, y, x, y], own.dtype))
    whole, labels = np.concatenate(boxes), np.concatenate([sample.labels for sample in four])
    inside = clip(whole, size_of(canvas))
    kept = sides(inside).prod(1) >= 0.1 * sides(whole).prod(1)
    return Labelled(canvas, inside[kept], labels[kept])


def mix(a: Labelled, b: Labelled, fraction: float) -> Labelled:
    image = cv2.addWeighted(a.image, fraction, b.image, 1 - fraction, 0)
    return Labelled(image, np.concatenate([a.boxes, b.boxes]), np.concatenate([a.labels, b.labels]))

"""Whether a flip changes an object's class, as it does for arrows, digits, or a left and a right kidney."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from visionkit.detection.geometry import Labelled
from visionkit.media.pixels import size_of

IMAGES, PER_CLASS, SIDE = 200, 100, 12
LEAST_RECALL = 0.7  # of every upright class. Below it, crops cannot tell the classes apart, and so show nothing
HARMLESS_LOSS, HARMFUL_LOSS = 0.1, 0.4  # of a class's recall, when its objects are flipped


class Flips(NamedTuple):
    """Which flips training may use."""

    horizontal: bool
    vertical: bool


def safe_flips(load: Callable[[int], Labelled], samples: int, num_classes: int) -> Flips:
    """Each labelled object, upright and flipped, is given the class of the most similar object in another image.

    With several classes, a vertical flip must be shown to be harmless, and a mirror image is kept unless it does harm.
    """
    if num_classes == 1:
        return Flips(True, True)
    objects, taken = [], Counter[int]()
    for index in np.random.default_rng(0).permutation(samples)[:IMAGES].tolist():
        image, boxes, labels = load(index)
        for box, label in zip(boxes, labels.tolist(), strict=True):
            x1, y1, x2, y2 = box.round().astype(int).clip(0)
            if taken[label] < PER_CLASS and (crop := image[y1:y2, x1:x2]).size:
                taken[label] += 1
                centre = (box[:2] + box[2:]) / size_of(image) - 1
                small = cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
                objects.append((index, label, small, centre, np.log(size_of(crop))))
    if len(taken) < 2:
        return Flips(True, False)
    images, labels, crops, centres, sizes = map(np.array, zip(*objects, strict=True))
    crops = crops / (np.sqrt(crops.var(0).sum()) + 1e-6)

    def features(across: int, down: int) -> np.ndarray:
        looks = crops[:, ::down, ::across].reshape(len(crops), -1)
        return np.hstack([looks, 0.5 * centres * (across, down), sizes]).astype(np.float32)

    def recalls(across: int, down: int) -> np.ndarray:
        upright = features(1, 1)
        distances = np.square(upright).sum(1) - 2 * features(across, down) @ upright.T
        right = labels[np.where(images[:, None] == images, np.inf, distances).argmin(1)] == labels
        return np.array([right[labels == label].mean() for label in taken])

    upright = recalls(1, 1)
    enough = np.array([count >= 10 for count in taken.values()])
    shown = len(taken) == num_classes and enough.all() and upright.min() >= LEAST_RECALL
    return Flips(
        horizontal=not (enough & (upright - recalls(-1, 1) > HARMFUL_LOSS)).any(),
        vertical=bool(shown and (upright - recalls(1, -1)).max() <= HARMLESS_LOSS),
    )

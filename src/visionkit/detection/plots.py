"""Pictures of boxes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

COLOURS = ("#ffd600", "#00e5ff", "#ff6e9c", "#76ff03", "#ff9100", "#b388ff", "#1de9b6", "#82b1ff")


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray | None = None,
    ids: np.ndarray | None = None,
    total: int | None = None,
) -> np.ndarray:
    """The RGB image with its boxes, coloured by class, and their count in the corner.

    With `ids`, boxes are numbered and coloured by those, and one that has no number yet is a thin grey line.
    """
    picture = Image.fromarray(image)
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) / 400, 0.8)
    font = ImageFont.load_default(round(12 * unit))

    def tag(x: float, y: float, text: str, colour: str) -> None:
        width, height = pen.textlength(text, font) + 4, round(14 * unit)
        x, y = max(min(x, picture.width - width), 0), max(y - height, 0)
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + 2, y), text, "black", font)

    for position in reversed(range(len(boxes))):  # the best are drawn last, on top
        box, label = boxes[position].tolist(), int(labels[position])
        colour = colour_of(label if ids is None else ids[position] - 1)
        if ids is not None and ids[position] < 0:
            pen.rectangle(box, outline="#bbbbbb")
            continue
        pen.rectangle(box, outline=colour, width=round(1.8 * unit))
        name = " ".join(names[label].split()) if names[label].isascii() else f"class {label}"  # the font is Latin
        words = [] if ids is None else [str(ids[position])]
        if len(names) > 1:
            words.append(name)
        if scores is not None and ids is None:
            words.append(f"{scores[position]:.2f}")
        if words:
            tag(box[0], box[1], " ".join(words), colour)
    tag(0, picture.height, f"count: {len(boxes)}" + ("" if total is None else f"  total: {total}"), "white")
    return np.asarray(picture)


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def crop_around(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The square around a box with some of its surroundings, as far as the image goes."""
    centre, reach = (box[:2] + box[2:]) / 2, 0.8 * (box[2:] - box[:2]).max() + 2
    left, top, right, bottom = np.concatenate([centre - reach, centre + reach]).clip(0).astype(int)
    return np.ascontiguousarray(image[top:bottom, left:right])

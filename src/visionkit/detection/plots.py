"""Pictures of boxes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

COLOURS = ("#ffd600", "#00e5ff", "#ff6e9c", "#76ff03", "#ff9100", "#b388ff", "#1de9b6", "#f4f4f4")


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, names: Sequence[str], scores: np.ndarray | None = None
) -> np.ndarray:
    """The RGB image with its boxes, coloured by class, and their count in the corner."""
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
        colour = COLOURS[label % len(COLOURS)]
        pen.rectangle(box, outline=colour, width=round(1.8 * unit))
        name = " ".join(names[label].split()) if names[label].isascii() else f"class {label}"  # the font is Latin
        words = [name] * (len(names) > 1) + ([] if scores is None else [f"{scores[position]:.2f}"])
        if words:
            tag(box[0], box[1], " ".join(words), colour)
    tag(0, picture.height, f"count: {len(boxes)}", "white")
    return np.asarray(picture)

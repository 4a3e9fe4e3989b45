import cv2
import numpy as np
import pytest

from visionkit.detection import DetectionAugment, DetectionDataModule
from visionkit.detection.geometry import Labelled

AUTO = DetectionAugment(flip="auto", flip_vertical="auto")
UP = np.array([[0, -1], [1, 1], [-1, 1]])
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def drawings(shapes, columns=None):
    """Each image has each shape once, as its own class. `columns` holds each one's range of x."""

    def load(index):
        rng = np.random.default_rng(index)
        image, boxes = rng.integers(60, size=(128, 128, 3), dtype=np.uint8), []
        rows = rng.permutation([22, 64, 106])
        for shape, y, span in zip(shapes, rows, columns or [(20, 108)] * 3, strict=False):
            centre, radius = np.array([rng.integers(*span), y]), rng.integers(10, 18)
            cv2.fillPoly(image, [centre + radius * shape], rng.integers(150, 256, 3).tolist())
            boxes.append([*(centre - radius), *(centre + radius)])
        return Labelled(image, np.array(boxes, np.float32), np.arange(len(shapes)))

    return load


@pytest.mark.parametrize(
    ("shapes", "columns", "expected"),
    [
        ([UP], None, (0.5, 0.5)),
        ([UP, -UP, SQUARE], None, (0.5, 0)),
        ([UP[:, ::-1], -UP[:, ::-1]], None, (0, 0.5)),
        ([SQUARE, SQUARE], None, (0.5, 0)),  # crops cannot tell these apart, so nothing is shown
        ([SQUARE, SQUARE], [(20, 50), (78, 108)], (0, 0.5)),
    ],
)
def test_a_flip_that_changes_a_class_is_not_used(shapes, columns, expected):
    fitted = AUTO.fitted(drawings(shapes, columns), 60, len(shapes))
    assert (fitted.flip, fitted.flip_vertical) == expected


def test_a_number_is_kept():
    assert DetectionAugment(flip="auto", flip_vertical=0.3).fitted(drawings([UP, -UP]), 30, 2).flip_vertical == 0.3


def test_blood_cells_may_be_flipped_both_ways(data):
    dataset = DetectionDataModule(data / "bccd").train_dataloader().dataset
    fitted = AUTO.fitted(lambda index: Labelled(*dataset.cached(index)), len(dataset), 3)
    assert (fitted.flip, fitted.flip_vertical) == (0.5, 0.5)

import cv2
import numpy as np
import pytest

from visionkit.detection import DetectionPipeline
from visionkit.media.images import read_image


def test_val_scans_are_usable_and_photographs_are_not(data):
    pipeline = DetectionPipeline(320, ["lesion"], [0])
    pipeline.learn_from(sorted((data / "ultrasound/images/train").iterdir()))

    def usable(pattern, step=1):
        return np.mean([pipeline.is_usable(read_image(path)) for path in sorted(data.glob(pattern))[::step]])

    assert usable("ultrasound/images/val/*") > 0.99
    assert usable("ecssd/val/RGB/*", 3) == usable("bccd/JPEGImages/*", 30) == 0


@pytest.mark.parametrize("kind", ["black", "grey", "text", "noise", "faint noise", "coarse noise"])
def test_a_model_without_a_record_still_knows_blank_pictures_and_noise(kind, scans):
    rng, black = np.random.default_rng(0), np.zeros((480, 640, 3), np.uint8)
    image = {
        "black": black,
        "grey": black + 90,
        "text": cv2.putText(black.copy(), "SOW 12  3.5 MHz", (5, 25), cv2.FONT_HERSHEY_PLAIN, 2, (255, 255, 255), 2),
        "noise": rng.integers(256, size=black.shape, dtype=np.uint8),
        "faint noise": rng.integers(9, size=black.shape, dtype=np.uint8),
        "coarse noise": np.dstack([rng.integers(256, size=(120, 160), dtype=np.uint8)] * 3),
    }[kind]
    pipeline = DetectionPipeline(320, ["sac"], [0])
    assert not pipeline.is_usable(image)
    assert all(pipeline.is_usable(read_image(path)) for path in (scans / "images/val").iterdir())


def test_a_fine_tuned_model_knows_both_kinds_of_picture(scans, data):
    old, new = DetectionPipeline(320, ["sac"], [0]), DetectionPipeline(320, ["sac"], [0])
    scan = read_image(min((data / "ultrasound/images/val").iterdir()))
    old.learn_from(sorted((data / "ultrasound/images/train").iterdir())[:30])
    new.learn_from(sorted((scans / "images/train").iterdir()))
    assert not new.is_usable(scan)
    new.inherit(old, {})
    assert new.is_usable(scan) and new.is_usable(read_image(min((scans / "images/val").iterdir())))

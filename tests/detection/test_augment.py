import cv2
import numpy as np
import pytest
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import AutoAugment, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

from visionkit.detection import DetectionAugment
from visionkit.detection.data import augment
from visionkit.detection.data.autoaugment import apply_sub_policy, operate, policy
from visionkit.detection.geometry import Labelled, Letterbox, warp
from visionkit.detection.network.anchors import coverage, fit_anchors

GEOMETRY = ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"]


def painted(size_wh, box, label=0):
    """A black image whose object is white in one channel, which the grey padding cannot be taken for."""
    image = np.zeros((size_wh[1], size_wh[0], 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], label] = 255
    return Labelled(image, np.array([box], np.float32), np.array([label]))


def paint_of(image, label=0):
    return image[..., label].astype(int) - image[..., 2] > 127


def outline(paint):
    x, y, width, height = cv2.boundingRect(paint.view(np.uint8))
    return x, y, x + width, y + height


@given(st.integers(8, 3000), st.integers(8, 3000), st.sampled_from([64, 320, 641]), st.randoms())
def test_letterbox_and_its_inverse_give_the_same_box(width, height, side, random):
    xs, ys = (sorted(random.uniform(0, limit) for _ in range(2)) for limit in (width, height))
    box, letterbox = np.array([[xs[0], ys[0], xs[1], ys[1]]]), Letterbox((width, height), side, 32)
    np.testing.assert_allclose(letterbox.restore(letterbox.boxes(box)), box, atol=1e-6)


@pytest.mark.parametrize("size_wh", [(200, 90), (91, 333), (64, 64)])
def test_letterboxed_box_covers_the_object(size_wh):
    sample, letterbox = painted(size_wh, (11, 20, 50, 61)), Letterbox(size_wh, 128, 64)
    np.testing.assert_allclose(
        letterbox.boxes(sample.boxes)[0], outline(paint_of(letterbox.image(sample.image))), atol=1
    )


@pytest.mark.parametrize("size_wh", [(160, 100), (100, 160)])
@pytest.mark.parametrize("strength", [-1, -0.3, 0.6])
@pytest.mark.parametrize("operation", GEOMETRY)
def test_boxes_follow_autoaugments_geometry(operation, strength, size_wh):
    sample = operate(painted(size_wh, (35, 42, 72, 68)), operation, strength)
    if paint_of(sample.image).sum() > 100:
        np.testing.assert_allclose(sample.boxes[0], outline(paint_of(sample.image)), atol=1.5)
    else:
        assert not len(sample.boxes)


@pytest.mark.parametrize("mosaic", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(15))
def test_boxes_and_labels_follow_mosaic_scale_and_flips(seed, mosaic):
    samples = [painted((128, 80), (30, 20, 70, 60), 0), painted((70, 128), (10, 50, 50, 100), 1)]
    recipe = DetectionAugment(mosaic, mixup=0, scale=0.5, stretch=0.5, flip_vertical=0.5, hsv=(0, 0, 0))
    image, boxes, labels = recipe(samples.__getitem__, seed % 2, 2, (128, 128), 0, np.random.default_rng(seed))
    assert image.shape == (128, 128, 3)
    for label in (0, 1):
        paint, covered = paint_of(image, label), np.zeros((128, 128), bool)
        for x1, y1, x2, y2 in boxes[labels == label].round().astype(int):
            assert paint[y1:y2, x1:x2].mean() > 0.85
            covered[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        assert (paint & ~covered)[7:-7, 7:-7].sum() == 0  # only slivers at the border may lose their box


def test_mixup_keeps_both_images_objects():
    mixed = augment.mix(painted((64, 64), (0, 0, 20, 20), 0), painted((64, 64), (30, 30, 60, 60), 1), 0.6)
    assert mixed.labels.tolist() == [0, 1]
    assert (mixed.image[5, 5].tolist(), mixed.image[40, 40].tolist()) == ([153, 0, 0], [0, 102, 0])


@pytest.mark.parametrize(("shift", "kept"), [(-30, 1), (-47, 0)])
def test_a_box_with_under_a_tenth_left_is_dropped(shift, kept):
    moved = warp(painted((64, 64), (10, 10, 50, 50)), np.array([[1.0, 0, shift], [0, 1, 0]]), (64, 64))
    assert len(moved.boxes) == kept


def test_colour_operations_are_torchvisions_at_every_magnitude_in_the_policies():
    steps = {step for name in ("imagenet", "cifar10", "svhn") for pair in policy(name) for step in pair}
    image, space = picture(0) // 2 + 40, AutoAugment()._augmentation_space(10, (64, 96))
    for operation, _, level in steps:
        if operation not in GEOMETRY:
            magnitude = 0.0 if level is None else float(space[operation][0][level])
            expected = _apply_op(Image.fromarray(image), operation, magnitude, InterpolationMode.NEAREST, None)
            ours = operate(Labelled(image, np.zeros((0, 4)), np.zeros(0)), operation, (level or 0) / 9).image
            np.testing.assert_allclose(ours, np.asarray(expected), atol=1, err_msg=f"{operation} {level}")


def test_each_mode_gives_every_image_all_25_sub_policies(monkeypatch):
    used = []
    monkeypatch.setattr(augment, "apply_sub_policy", lambda sample, steps, *_: used.append(steps) or sample)
    recipe = DetectionAugment(mosaic=0, autoaugment="imagenet", sub_policy="each")
    for epoch in range(25):
        recipe(lambda _: painted((64, 64), (9, 9, 30, 30)), 3, 10, (64, 64), epoch, np.random.default_rng(epoch))
    assert sorted(used, key=str) == sorted(policy("imagenet"), key=str)


def test_an_object_that_solarizing_wipes_out_gets_its_plain_image():
    image = np.full((64, 64, 3), 225, np.uint8)
    image[20:40, 20:40] = 30
    sample, rng = Labelled(image, np.array([[20.0, 20, 40, 40]]), np.array([0])), np.random.default_rng(0)
    solarize, invert = (("Solarize", 1.0, 4), ("Invert", 0.0, None)), (("Solarize", 0.0, 4), ("Invert", 1.0, None))
    assert np.ptp(apply_sub_policy(sample, solarize, rng, keep_visible=False).image) == 0
    assert np.array_equal(apply_sub_policy(sample, solarize, rng).image, image)
    assert np.array_equal(apply_sub_policy(sample, invert, rng).image, 255 - image)


@pytest.mark.parametrize("boxes", [1, 500])
def test_fitted_anchors_reach_the_boxes(boxes):
    sizes = np.exp(np.random.default_rng(0).uniform(1, 6, (boxes, 1))) * (1, 2)
    anchors = fit_anchors(sizes, 4)
    assert coverage(sizes, anchors) == 1
    assert (np.diff(anchors.prod(2).ravel()) >= 0).all()

import numpy as np
import pytest
from helpers import exif, messages, picture, put

from visionkit.media.images import read_image
from visionkit.saliency import SaliencyAugment, read_dataset


def triplet(root, stem, seed, layout=("RGB/{}.jpg", "depth/{}.png", "GT/{}.png")):
    """The mask's width, and the depth's peak, tell which image they belong to."""
    mask = np.zeros((64, 96), np.uint8)
    mask[8:40, : seed + 1] = 255
    for pattern, pixels in zip(layout, (picture(seed), mask // 255 * (seed + 1), mask), strict=True):
        put(root / pattern.format(stem), pixels)


@pytest.mark.parametrize(
    "layout",
    [
        ("RGB/{}.jpg", "depth/{}.bmp", "GT/{}.png"),
        ("Image/{}.JPG", "Depth/{}_Depth.png", "GT/{}.png"),
        ("test_images/{}.png", "test_depth/{}.tif", "test_masks/{}.bmp"),
        ("left/{}_ori.jpg", "disparity/{}.png", "GT/{}_GT.png"),
        ("{}.png", "{}_depth.png", "{}_gt.png"),
        ("color/rgb_{}.png", "depth/depth_{}.png", "mask/mask_{}.png"),
    ],
)
def test_files_pair_by_name_in_every_spelling(tmp_path, layout):
    stems = ["1", "10", "1_2", "2"]
    for seed, stem in enumerate(stems):
        triplet(tmp_path, stem, seed, layout)
    if layout[0].startswith(("RGB", "Image", "test")):
        put(tmp_path / "edge/1.png", picture(9))
        put(tmp_path / "GT_edge/1.png", picture(9))
    index = read_dataset(tmp_path)
    assert not list(index.problems)
    found = {sample.name: (sample.mask()[8].sum(), sample.depth_facts.high) for sample in index.samples}
    assert found == {layout[0].format(stem): (seed + 1, seed + 1) for seed, stem in enumerate(stems)}


def test_a_missing_mask_is_listed_and_missing_depth_is_refused(tmp_path):
    for seed in range(3):
        triplet(tmp_path, seed, seed)
    (tmp_path / "GT/0.png").unlink()
    (tmp_path / "depth/1.png").unlink()
    problems = read_dataset(tmp_path).problems
    assert "0.jpg: has no mask" in messages(problems.warnings)
    assert "1.jpg: has no depth map" in messages(problems.errors)
    assert len(read_dataset(tmp_path, depth=False).samples) == 2


def test_unrotated_mask_and_depth_turn_with_their_image(tmp_path):
    stored = np.zeros((64, 96), np.uint8)
    stored[8:32, 16:48] = 255
    put(tmp_path / "RGB/a.jpg", stored, exif=exif(6))
    put(tmp_path / "GT/a.png", stored)
    put(tmp_path / "depth/a.png", stored)
    (sample,) = read_dataset(tmp_path).samples
    upright = read_image(sample.path)[..., 0] > 128
    assert np.array_equal(sample.mask(), upright) and np.array_equal(sample.depth() > 0.5, upright)


def benchmark(root, folders):
    for position, folder in enumerate(folders):
        for stem in range(3):
            triplet(root / folder, f"{stem}_{position}", 3 * position + stem)


PROTOCOL = {"train_sets": ["NJU2K", "NLPR"], "test_sets": ["NJU2K", "NLPR", "STERE"]}


def test_protocol_from_lists(tmp_path):
    benchmark(tmp_path, ["NJUD", "NLPR", "STEREO", "DES"])
    assert "needs train.txt and test.txt" in messages(read_dataset(tmp_path, **PROTOCOL).problems.errors)
    for position, name in enumerate(("NJUD", "NLPR")):
        put(tmp_path / name / "train.txt", f"\ufeff0_{position}\r\n1_{position}.jpg\r\n")
        put(tmp_path / name / "test.txt", f"2_{position}\n")
    index = read_dataset(tmp_path, **PROTOCOL)
    assert not list(index.problems)
    assert len(index.split("train")) == 4
    assert [sample.subset for sample in index.split("test")] == ["NJU2K", "NLPR", "STERE", "STERE", "STERE"]


@pytest.mark.parametrize("train", ["TrainDataset", "train/NJU2K_NLPR", "RGBD_for_train"])
def test_protocol_from_ready_split_folders(tmp_path, train):
    benchmark(tmp_path, [train, "TestDataset/NJU2K", "NLPR_test", "TestDataset/STERE"])
    index = read_dataset(tmp_path, **PROTOCOL)
    assert len(index.split("train")) == 3
    assert sorted(sample.subset for sample in index.split("test")) == sorted(PROTOCOL["test_sets"] * 3)


def test_sets_as_shipped_load_with_their_polarity(data):
    for name, images, polarity in (
        ("rgbd_as_shipped/DES", 1, "near is dark"),
        ("rgbd_as_shipped/DUT-RGBD", 2, "near is bright"),
        ("rgbd_as_shipped/NLPR", 2, "near is"),
        ("rgbd_as_shipped/SSD_224", 2, "near is"),
        ("nlpr", 171, "near is dark"),
    ):
        index = read_dataset(data / name)
        assert (len(index.samples), list(index.problems)) == (images, [])
        assert index.describe()[0]["depth"][0]["polarity"].startswith(polarity)
    assert not read_dataset(data / "ecssd").has_depth


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("shape", [(60, 100), (100, 60)])
def test_crop_and_flip_move_image_depth_and_mask_together(seed, shape):
    mask = np.zeros(shape, np.uint8)
    mask[5:30, 3:25] = 255
    augment, rng = SaliencyAugment(invert_depth=0, drop_depth=0), np.random.default_rng(seed)
    image, depth, moved = augment(np.dstack([mask] * 3), mask / np.float32(255), mask, rng)
    assert np.array_equal(image[..., 1], moved) and np.array_equal(depth * 255, moved)
    assert all(7 / 8 * before <= after <= before for before, after in zip(shape, moved.shape, strict=True))

"""Depth as the network gets it: polarity, scaling, and the layouts of cameras."""

import numpy as np
import pytest
import torch
from helpers import messages, picture, put

from visionkit.errors import VisionkitError
from visionkit.media.clips import writing_video
from visionkit.media.depth import read_depth
from visionkit.media.files import find_sources
from visionkit.runtime.pipeline import Frame
from visionkit.saliency import SaliencyPipeline, read_dataset
from visionkit.saliency.synthetic import scene

ROBUST = SaliencyPipeline(64, depth_scaling="robust")
START = 1305031102.175304


def grey_scene(seed):
    """An image, its 8-bit depth with near bright, and its mask."""
    image, millimetres, mask = scene(np.random.default_rng(seed), (96, 64))
    return image, np.rint(255 * read_depth(millimetres)).astype(np.uint8), mask


def seen(pipeline, image, depth):
    return pipeline.prepare(Frame("", image, depth))[1][1][..., 0]


def paired(source, depth):
    return {
        frame.name: [path and path.name for path in frame.depth] for frame in ROBUST.frames(find_sources(source), depth)
    }


@pytest.mark.parametrize("seed", range(8))
def test_either_polarity_gives_the_same_input_with_near_bright(seed):
    image, grey, mask = grey_scene(seed)
    assert np.array_equal(seen(ROBUST, image, grey), seen(ROBUST, image, 255 - grey))
    depth = ROBUST.read_depth(255 - grey)
    assert depth[mask].mean() > depth[~mask].mean() + 0.3
    noise = np.random.default_rng(seed).integers(256, size=grey.shape, dtype=np.uint8)
    assert np.array_equal(seen(ROBUST, image, noise), seen(ROBUST, image, 255 - noise))


def test_a_folder_outvotes_a_misleading_map_unless_it_is_mixed(tmp_path):
    misleading = np.linspace(255, 0, 64).astype(np.uint8)[:, None].repeat(96, 1)  # a ceiling: the top is near
    greys = [misleading, *(grey_scene(seed)[1] for seed in range(7))]
    assert ROBUST.read_depth(misleading)[0, 0] == 0
    for change in (lambda x: x, lambda x: 255 - x):  # in place, so a cached verdict would show
        paths = [put(tmp_path / f"depth/{i}.png", change(grey)) for i, grey in enumerate(greys)]
        assert ROBUST.read_depth(paths[0])[0, 0] == 1
    paths = [put(tmp_path / f"mixed/depth/{i}.png", 255 - grey if i % 2 else grey) for i, grey in enumerate(greys[1:])]
    assert all(
        np.array_equal(ROBUST.read_depth(p), ROBUST.read_depth(g)) for p, g in zip(paths, greys[1:], strict=True)
    )


@pytest.mark.parametrize("name", ["nlpr/train", "nlpr/val", "pothole/train", "pothole/val"])
def test_8_bit_copies_of_real_distances_are_read_as_the_distances_are(data, tmp_path, name):
    expected = [read_depth(path) for path in sorted((data / name / "depth").iterdir())[:40]]
    paths = [put(tmp_path / f"depth/{i}.png", np.rint(255 - 255 * x).astype(np.uint8)) for i, x in enumerate(expected)]
    assert all(
        np.abs(SaliencyPipeline(256, True, "robust").read_depth(p) - x).mean() < 0.1
        for p, x in zip(paths, expected, strict=True)
    )


def test_a_stated_polarity_is_kept_for_that_kind_of_map_only(tmp_path):
    image, grey, mask = grey_scene(0)
    for folder, pixels in (("RGB", image), ("depth", grey), ("GT", mask * np.uint8(255))):
        put(tmp_path / folder / "a.png", pixels)
    assert "near seems to be bright" in read_dataset(tmp_path).notes[-1]
    index = read_dataset(tmp_path, depth_polarity="near_dark")
    trained = SaliencyPipeline(64, **index.depth_settings())
    assert trained.read_depth(grey)[mask].mean() < 0.3
    disparity = 100 + grey.astype(np.uint16)
    assert (
        SaliencyPipeline(64, True, "robust", "auto", {"8-bit": "near_bright"}).read_depth(disparity)[mask].mean() < 0.3
    )
    read_dataset(tmp_path, depth_polarity="near_bright").adapt(trained)
    assert min(trained.read_depth(grey)[mask].mean(), trained.read_depth(disparity)[mask].mean()) > 0.7
    with pytest.raises(VisionkitError, match="near_bright"):
        read_dataset(tmp_path, depth_polarity="bright")


def test_a_model_file_without_the_new_fields_reads_depth_as_it_was_trained():
    old = SaliencyPipeline(size=64, depth=True)
    grey = 255 - grey_scene(0)[1] // 2
    np.testing.assert_allclose(old.read_depth(grey), (grey - grey.min()) / np.ptp(grey), atol=1e-6)
    distances = np.arange(1000, 2000, dtype=np.uint16).reshape(25, 40)
    distances[0, 0] = 50_000
    np.testing.assert_allclose(old.read_depth(distances), (50_000 - distances) / (50_000 - 1001), atol=1e-6)


@pytest.mark.parametrize(("fraction", "value"), [(0.001, 60_000), (0.015, 20_000), (0.003, 1)])
def test_stray_pixels_do_not_change_the_rest_of_a_map(fraction, value):
    rng = np.random.default_rng(0)
    clean = scene(rng)[1].clip(min=1) + np.uint16(5000)
    clean[clean == 5001] = 7000
    strays = rng.random(clean.shape) < fraction
    difference = read_depth(np.where(strays, np.uint16(value), clean)) - read_depth(clean)
    assert np.abs(difference[~strays]).max() < 0.02


def test_a_small_object_is_no_stray_but_a_tiny_far_patch_is():
    wall = np.random.default_rng(0).normal(3000, 5, (200, 200)).astype(np.uint16)
    for rows, value, expected in ((7, 1000, 1), (20, 4000, 0)):
        changed = wall.copy()
        changed[50 : 50 + rows, 50 : 50 + rows] = value
        depth = read_depth(changed)
        assert depth[52, 52] == expected and np.abs(depth[100:] - expected).mean() > 0.5
    changed = wall.copy()
    changed[:6, :6] = 60_000
    assert np.abs(read_depth(changed) - read_depth(wall))[6:].max() < 0.02


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_a_float_tensor_of_an_8_bit_map_is_that_map(dtype):
    image, grey, _ = grey_scene(1)
    tensor = (torch.from_numpy(grey)[None] / 255).to(dtype)
    assert np.array_equal(seen(ROBUST, image, tensor), seen(ROBUST, image, grey))
    metres = np.linspace(0.2, 0.9, 64 * 96, dtype=np.float32).reshape(64, 96)
    assert ROBUST.read_depth(metres)[0, 0] == 1


def test_depth_of_another_shape_is_refused_and_of_another_size_is_not(tmp_path):
    image, grey, mask = grey_scene(0)
    assert seen(ROBUST, image, grey[::2, ::2]).shape == (64, 64)
    for wrong in (grey.T, grey[:, :64]):
        with pytest.raises(VisionkitError, match="another shape than its image's 96×64"):
            seen(ROBUST, image, wrong)
    for folder, pixels in (("RGB", image), ("depth", grey.T), ("GT", mask * np.uint8(255))):
        put(tmp_path / folder / "a.png", pixels)
    assert "is 64×96, another shape" in messages(read_dataset(tmp_path).problems.errors)


def distance(value):
    return np.full((64, 96), value, np.uint16)


@pytest.mark.parametrize(
    ("colour", "depth", "stamp"),
    [
        ("rgb/{}.png", "depth/{}.png", lambda t: f"{t:.6f}"),
        ("color/{}.png", "depth/{}.png", lambda t: f"{t * 1e9:.0f}"),
        ("rec_Color_{}.png", "rec_Depth_{}.png", lambda t: f"{t * 1e3:.8f}"),
    ],
)
def test_colour_and_depth_pair_by_the_nearest_timestamp(tmp_path, colour, depth, stamp):
    images = [colour.format(stamp(START + frame / 30)) for frame in range(6)]
    maps = {frame: depth.format(stamp(START + frame / 30 - 0.011)) for frame in (-1, 0, 1, 2, 4, 5, 6)}
    for frame, name in enumerate(images):
        put(tmp_path / name, picture(frame))
    for frame, name in maps.items():
        put(tmp_path / name, distance(1000 + frame))
    expected = {name: [maps[i].split("/")[-1]] if i in maps else [] for i, name in enumerate(images)}
    assert paired(tmp_path, tmp_path) == expected
    for name in images:
        put(tmp_path / "GT" / name.split("/")[-1], np.zeros((64, 96), np.uint8))
    index = read_dataset(tmp_path)
    assert [sample.depth_facts.high for sample in index.samples] == [1000, 1001, 1002, 1004, 1005]
    assert "close in time" in messages(index.problems.warnings) and not index.problems.errors


def test_frame_numbers_pair_exactly_wherever_the_role_stands(tmp_path):
    for number in (7, 8, 70, 107):
        put(tmp_path / f"rec_Color_{number}.png", picture(number))
        put(tmp_path / f"padded/rgb/{number:010}.png", picture(number))
    for number in (7, 70, 107):
        put(tmp_path / f"rec_Depth_{number}.png", distance(number))
        put(tmp_path / f"padded/depth/{number + 1:010}.png", distance(number))
    expected = {f"rec_Color_{n}.png": [f"rec_Depth_{n}.png"] for n in (7, 70, 107)} | {"rec_Color_8.png": []}
    assert paired(f"{tmp_path}/*.png", f"{tmp_path}/*.png") == expected
    assert sum(map(len, paired(tmp_path / "padded/rgb", tmp_path / "padded/depth").values())) == 1


def test_a_video_takes_a_folder_of_depth_frames(tmp_path):
    def record(name, numbers, folder):
        with writing_video(tmp_path / name, 10, (96, 64)) as write:
            for frame in range(4):
                write(picture(frame))
        for number in numbers:
            put(tmp_path / folder / f"{number}.png", distance(1000))

    record("a.mp4", (8, 9, 10, 11), "depth/a")
    record("b.mp4", (1, 2, 4), "depth/b_depth")
    record("c/c.mp4", (1, 2, 3), "c/frames")
    assert paired(f"{tmp_path}/*.mp4", tmp_path / "depth") == {
        "a.mp4": ["8.png", "9.png", "10.png", "11.png"],
        "b.mp4": ["1.png", "2.png", None, "4.png"],
    }
    assert paired(tmp_path / "a.mp4", tmp_path / "depth/a")["a.mp4"][0] == "8.png"
    with pytest.raises(VisionkitError, match=r"has 4 frames, but .* has 3 depth maps"):
        paired(tmp_path / "c/c.mp4", tmp_path / "c/frames")

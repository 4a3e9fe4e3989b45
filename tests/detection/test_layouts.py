"""Folder and file names as people choose them, also where they collide with words that mean something to us."""

import numpy as np
import pytest
from helpers import boxes_of, coco, messages, picture, put, read_boxes, write_set

from visionkit.detection import read_dataset

SAC = ("sac", 12, 16, 36, 48)


def splits_of(root):
    return {
        name: sample.split
        for index in [read_dataset(root)]
        for name, sample in zip(boxes_of(index), index.samples, strict=True)
    }


@pytest.mark.parametrize(
    "names",
    [
        ["with_mask/1.png", "without_mask/1.png", "other/1.png"],
        ["mask_1.png", "no_mask_1.png", "sow1_depth_12.png", "plain.png"],
        ["test.png", "train.png", "1.png"],
    ],
)
def test_labelled_images_are_kept_whatever_their_names(tmp_path, names):
    labels = {name: [SAC] for name in names}
    assert read_boxes(write_set(tmp_path, labels)) == labels


@pytest.mark.parametrize(
    ("expected", "files"),
    [
        ({"train/1.png": "train", "held/2.png": "test"}, {}),
        ({"scans/1.png": "train", "test/2.png": "test"}, {}),
        ({"DUTS-TR/1.png": "train", "DUTS-TE/2.png": "test", "test_in_train/3.png": "val"}, {}),
        ({"train/1.png": None, "train/2.png": None}, {}),
        ({"1.png": "train", "2.png": "val"}, {"train_list.txt": "1", "val_list.txt": "data\\obj\\2.png"}),
        ({"1.png": "train", "2.png": "val"}, {"train.txt": "1", "val.txt": "2", "trainval.txt": "1\n2"}),
        (
            {"train/1.png": "train", "valid/2.png": "val"},
            {"data.yaml": "train: images/train\nval: images/val\nnames: [sac]"},
        ),
    ],
)
def test_held_out_images_stay_held_out(tmp_path, expected, files):
    write_set(tmp_path, {name: [SAC] for name in expected})
    for name, text in files.items():
        put(tmp_path / name, text)
    assert splits_of(tmp_path) == expected


def test_two_exports_side_by_side_a_yaml_elsewhere_and_one_split_alone(tmp_path):
    description = "train: train/images\nval: valid/images\nnames: [sac]\n"
    for export in "AB":
        put(tmp_path / "all" / export / "data.yaml", description)
        for split in ("train", "valid"):
            (write_set(tmp_path / "all" / export / split, {"1.png": [SAC]}) / "labels/classes.txt").unlink()
    assert sorted(splits_of(tmp_path / "all").values()) == ["train", "train", "val", "val"]
    assert sorted(splits_of(put(tmp_path / "cfg/my.yaml", f"path: ../all/A\n{description}")).values()) == [
        "train",
        "val",
    ]
    assert read_boxes(tmp_path / "all/A/valid") == {"1.png": [SAC]}


def test_coco_files_decide_the_split_and_its_other_tasks_are_passed_over(tmp_path):
    for seed, split in enumerate(("train", "val")):
        put(tmp_path / f"train2017/{seed}.jpg", picture(seed))
        put(tmp_path / f"annotations/instances_{split}.json", coco({f"{seed}.jpg": [SAC]}, {"sac": 1}))
    put(tmp_path / "annotations/captions_train.json", {"images": [], "annotations": []})
    assert splits_of(tmp_path) == {"train2017/0.jpg": "train", "train2017/1.jpg": "val"}


def test_plots_and_unreadable_kinds_are_left_out_and_listed(tmp_path):
    write_set(tmp_path, {"1.png": [SAC]})
    put(tmp_path / "runs/detect/train/train_batch0.jpg", picture(3))
    put(tmp_path / "images/2.heic", "")
    index = read_dataset(tmp_path)
    assert boxes_of(index) == {"1.png": [SAC]}
    assert "runs/detect: looks like" in messages(index.problems) and "holds .heic files" in messages(index.problems)


def mask(first=0, second=0, ground=0):
    pixels = np.full((64, 96), ground, np.uint8)
    pixels[16:48, 12:36], pixels[20:30, 50:70] = first, second
    return pixels


def test_masks_with_grey_levels_a_void_outline_or_a_folder_per_class(tmp_path):
    outlined = mask(1, 2)
    outlined[14:16, 12:36] = 255
    for seed, pixels in enumerate((mask(128, 255), outlined)):
        put(tmp_path / f"a/segmentation/scans/{seed}.png", picture(seed))
        put(tmp_path / f"a/segmentation/masks/{seed}.png", pixels)
    assert list(read_boxes(tmp_path / "a").values()) == [[("object", *SAC[1:]), ("object", 50, 20, 70, 30)]] * 2

    put(tmp_path / "b/images/1.png", picture(0))
    put(tmp_path / "b/masks/sac/1.png", mask(first=255))
    put(tmp_path / "b/masks/bladder/1.png", mask(second=255))
    assert read_boxes(tmp_path / "b") == {"1.png": [("bladder", 50, 20, 70, 30), SAC]}
    put(tmp_path / "b/masks/sac/1.png", mask(ground=255))
    assert "bright on black" in messages(read_dataset(tmp_path / "b").problems.errors)

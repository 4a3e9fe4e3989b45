import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import messages, picture, put, write_set
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from visionkit import VisionkitError
from visionkit.data.duplicates import Fingerprints
from visionkit.data.groups import name_groups
from visionkit.data.index import Index, Sample
from visionkit.data.saved_split import describe_split, restore_split, split_table
from visionkit.data.splits import exclude_seen, make_splits, record_seen
from visionkit.detection import read_dataset
from visionkit.media.images import read_image

BOX = [("sac", 1, 1, 30, 30)]


def index_of(names):
    """Samples that are all unlike each other. A name always has the same fingerprint."""
    return Index(
        Path(),
        [Sample(Path(name), name, fingerprint=np.random.default_rng(list(name.encode())).bytes(32)) for name in names],
    )


def sides(index, key):
    found = {}
    for sample in index.samples:
        found.setdefault(key(sample.name), set()).add(sample.split)
    return found


def test_an_unsplit_set_is_dealt_6_2_2_by_its_seed():
    def split(seed):
        make_splits(index := index_of(f"{n}.png" for n in range(100)), seed=seed)
        return [sample.split for sample in index.samples]

    assert Counter(split(0)) == {"train": 60, "val": 20, "test": 20}
    assert split(0) == split(0) != split(1)


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        ("sow{sow}_{frame}.bmp", "auto"),
        ("images/2023_sow{sow}_left_{frame}.bmp", "auto"),
        ("images/pig {sow}/{frame}.bmp", "auto"),
        ("day{frame}/Sow_0{sow}.bmp", "auto"),
        ("{sow}-left/{frame}.bmp", "auto"),
        ("{sow}_jpg.rf.{frame}abc.jpg", "auto"),
        ("pig {sow}/{frame}.bmp", "folder"),
        ("{frame}-of-sow{sow}.bmp", r"sow(\d+)"),
    ],
)
@given(st.lists(st.integers(5, 12), min_size=3, max_size=15), st.integers(0, 99))
def test_no_animal_is_on_two_sides_and_no_split_is_empty(pattern, rule, frames, seed):
    sow_of = {pattern.format(sow=sow, frame=frame): sow for sow, count in enumerate(frames) for frame in range(count)}
    make_splits(index := index_of(sow_of), rule, seed=seed)
    assert all(len(splits) == 1 for splits in sides(index, sow_of.get).values())
    assert {sample.split for sample in index.samples} == {"train", "val", "test"}


def test_the_papers_split_by_frame_is_a_setting():
    make_splits(index := index_of(f"sow{sow}_{frame}.bmp" for sow in range(5) for frame in range(20)), "none")
    assert all(len(splits) > 1 for splits in sides(index, lambda name: name[:4]).values())


def test_class_folders_and_plain_numbering_are_not_taken_for_animals():
    for names in (
        [f"{kind}/{kind} ({n}).png" for kind in ("benign", "malignant", "normal") for n in range(9)],
        [f"IMG_{n}.jpg" for n in range(30)],
    ):
        assert name_groups(names, "auto")[0] == names


def test_too_few_groups_and_a_pattern_that_misses_are_refused():
    make_splits(index := index_of(["a/1.png", "a/2.png", "b/1.png"]), "folder")
    assert "2 group(s), too few" in messages(index.problems.errors)
    with pytest.raises(VisionkitError, match="does not match b"):
        name_groups(["sow1.png", "b.png"], r"sow\d+")


def test_neighbouring_frames_of_real_scans_stay_together(data, tmp_path):
    rng, scene_of = np.random.default_rng(0), {}
    names = iter(rng.permutation(60))
    for scene, path in enumerate(sorted((data / "ultrasound/images/val").iterdir())[::11][:20]):
        for shift, suffix in enumerate(("png", "jpg", "bmp")):
            frame = np.roll(read_image(path), 2 * shift, 1) * rng.normal(1 - 0.1 * shift, 0.1, (1, 1, 1))
            frame = (frame * rng.normal(1, 0.1, (*frame.shape[:2], 1))).clip(0, 255).astype(np.uint8)
            scene_of[put(tmp_path / f"{next(names)}.{suffix}", frame).name] = scene
    index = Index(tmp_path, [Sample(tmp_path / name, name) for name in scene_of])
    index.scan()
    make_splits(index)
    assert all(len(splits) == 1 for splits in sides(index, scene_of.get).values())
    assert len({sample.group for sample in index.samples}) == 20


def test_a_picture_on_both_sides_is_listed_and_kept_out_of_the_test_score(tmp_path):
    write_set(tmp_path, dict.fromkeys(("train/a.png", "train/b.png", "val/c.png", "test/d.png", "test/e.jpg"), BOX))
    put(tmp_path / "images/test/e.jpg", cv2.resize(picture(1), (192, 128)))
    make_splits(index := read_dataset(tmp_path))
    assert [str(problem).removeprefix(f"{tmp_path}/") for problem in index.problems] == [
        "images/test/e.jpg: in test, is the same picture as images/train/b.png in train"
    ]
    assert exclude_seen(index, record_seen(index)) == 1
    assert [sample.name for sample in index.split("test")] == ["images/test/d.png"]


def test_an_animal_or_a_roboflow_source_on_both_given_sides_is_listed(tmp_path):
    names = (
        "train/sow1_1.png",
        "val/sow1_2.png",
        "train/p_jpg.rf.a1.png",
        "val/p_jpg.rf.b2.png",
        "train/x_1.png",
        "val/x_2.png",
    )
    make_splits(index := read_dataset(write_set(tmp_path, dict.fromkeys(names, BOX))))
    assert sorted(problem.message.split("'")[1] for problem in index.problems) == ["p", "sow1"]


def test_named_subfolders_stay_whole_however_uneven():
    names = [
        f"{name}/{frame}.png" for name, frames in (("bella", 40), ("daisy", 3), ("rosa", 3)) for frame in range(frames)
    ]
    make_splits(index := index_of(names))
    assert sorted(map(tuple, sides(index, lambda name: name[:4]).values())) == [("test",), ("train",), ("val",)]


def test_validation_comes_out_of_training_and_never_out_of_test(tmp_path):
    write_set(
        tmp_path, {f"{split}/{n}.png": BOX for split, count in (("train", 10), ("test", 3)) for n in range(count)}
    )
    make_splits(index := read_dataset(tmp_path))
    assert Counter((sample.name.split("/")[1], sample.split) for sample in index.samples) == {
        ("train", "train"): 8,
        ("train", "val"): 2,
        ("test", "test"): 3,
    }


def test_recall_keeps_trained_animals_out_after_frames_are_added_and_renamed():
    names = [f"sow{sow}_{frame}.bmp" for sow in range(10) for frame in range(4)]
    make_splits(first := index_of(names))
    held_out = {sample.name.split("_")[0] for sample in first.split("test")} | {"sow99"}
    later = index_of([*names, *(f"sow{sow}_new.bmp" for sow in (*range(10), 99))])
    later.samples.append(Sample(Path("copy.png"), "copy.png", fingerprint=first.split("train")[0].fingerprint))
    left_out = exclude_seen(later, record_seen(first))
    expected = [sample.name for sample in later.samples if sample.name.split("_")[0] in held_out]
    assert [sample.name for sample in later.split("test")] == expected
    assert left_out == len(later.samples) - len(expected)


@pytest.mark.parametrize("alike", [0, 64], ids=["unrelated", "of one shape"])
def test_the_search_finds_what_comparing_bit_by_bit_finds(alike, monkeypatch):
    monkeypatch.setattr("visionkit.data.duplicates._COLUMNS", 50)
    rng = np.random.default_rng(0)
    bits = rng.random((60, 256)) < 0.5
    bits[:, :alike] = True
    bits = bits[rng.integers(60, size=200)] ^ (rng.random((200, 256)) < 0.14)
    differ = bits[:, None] != bits
    distances = np.where((differ.sum(2) <= 56) & (differ[..., :64].sum(2) <= 18), differ.sum(2), 999)
    prints = [np.packbits(row).tobytes() for row in bits]
    expected = [(row.argmin(), row.min()) if row.min() < 999 else None for row in distances[120:, :120]]
    assert Fingerprints(prints[:120]).nearest(prints[120:]) == expected and 10 < expected.count(None) < 70
    groups, components = Fingerprints(prints).join(np.arange(200)), connected_components(distances < 999)[1]
    assert np.array_equal(groups[:, None] == groups, components[:, None] == components)


def test_a_folder_that_has_grown_keeps_a_trained_models_images_where_they_were(tmp_path):
    index = read_dataset(write_set(tmp_path, {f"{n}.png": BOX for n in range(20)}))
    make_splits(index)
    grown = read_dataset(write_set(tmp_path, {f"{n}.png": BOX for n in range(30)}))
    make_splits(grown, seed=5, seen=record_seen(index))
    for split in ("train", "val"):
        assert {sample.name for sample in index.split(split)} <= {sample.name for sample in grown.split(split)}
    assert [len(own) for own in grown.splits.values()] == [18, 6, 6]


@dataclass
class Shown(Sample):
    classes: frozenset = frozenset()

    @property
    def contents(self):
        return self.classes


def herd(frames, classes):
    """`classes` says what each sow's frames show."""
    index = index_of(f"sow{sow}_{frame}.bmp" for sow, count in enumerate(frames) for frame in range(count))
    sows = [sow for sow, count in enumerate(frames) for _ in range(count)]
    index.samples = [
        Shown(**vars(s), classes=frozenset(classes(sow))) for s, sow in zip(index.samples, sows, strict=True)
    ]
    return index


@pytest.mark.parametrize("seed", range(8))
def test_open_sows_and_rare_classes_are_spread_over_the_splits(seed):
    frames = np.random.default_rng(seed).integers(3, 7, 70)
    index = herd(frames, lambda sow: [] if sow < 20 else ["sac", "cyst"] if sow < 25 else ["sac"])
    make_splits(index, seed=seed)
    for row, fraction in zip(split_table(index), (0.6, 0.2, 0.2), strict=True):
        assert abs(row["empty groups"] - 20 * fraction) <= 1 and row["images with cyst"]
        assert abs(row["images"] - frames.sum() * fraction) <= 6


@pytest.mark.parametrize("given_splits", [False, True])
def test_each_animal_is_tested_in_exactly_one_fold(given_splits):
    tested = Counter()
    for fold in range(5):
        index = herd([3] * 32, lambda sow: ["sac"] * (sow % 3 > 0))
        for position, sample in enumerate(index.samples if given_splits else ()):
            sample.split = "test" if position >= 90 else ("train", "val")[position % 2]
        index.samples = index.samples if given_splits else index.samples[:90]
        make_splits(index, folds=5, fold=fold)
        assert all(len(splits) == 1 for splits in sides(index, lambda name: name.split("_")[0]).values())
        assert [(row["groups"], row["empty groups"]) for row in split_table(index)][2] == (6, 2)
        assert sum(map(len, index.splits.values())) == 90 and index.split("val")
        tested.update(sample.name for sample in index.split("test"))
    assert len(tested) == tested.total() == 90


def test_impossible_folds_are_refused():
    make_splits(index := herd([2] * 4, lambda _: []), folds=5)
    assert "4 group(s), too few to split into 5 folds" in messages(index.problems.errors)
    for folds, fold in ((1, 0), (3, 3), (3, -1)):
        with pytest.raises(VisionkitError, match=r"dataset\.fold"):
            make_splits(herd([2] * 9, lambda _: []), folds=folds, fold=fold)


def test_no_ancestors_validation_image_is_a_test_image():
    seen, used = None, []
    for generation in range(3):
        make_splits(index := index_of(f"{generation}{n:02}.png" for n in range(20)), seen=seen)
        seen = record_seen(index, seen)
        used += [sample.name for sample in index.split("train") + index.split("val")]
    unsplit, given_test = index_of([*used, "new.png"]), index_of([*used, "new.png"])
    for sample in given_test.samples:
        sample.split = "test"
    for index in (unsplit, given_test):
        assert exclude_seen(index, seen) == len(used)
        assert [sample.name for sample in index.split("test")] == ["new.png"]


def test_fine_tuning_on_seen_images_alone_has_no_test_split():
    make_splits(first := index_of(f"{n}.png" for n in range(20)))
    again = index_of(sample.name for sample in first.split("train") + first.split("val"))
    make_splits(again, seed=3, seen=record_seen(first))
    assert not again.split("test") and again.split("val") == first.split("val")


@pytest.mark.parametrize("released", [False, True])
def test_a_saved_split_comes_back_and_refuses_other_data(released):
    names = [f"sow{sow}_{frame}.bmp" for sow in range(8) for frame in range(2)]

    def fresh():
        index = index_of(names)
        index.samples[2].fingerprint = index.samples[0].fingerprint
        return index

    make_splits(first := fresh(), seed=7)
    saved, seen = json.loads(json.dumps(describe_split(first, ["sac"]))), None
    assert [names for own in saved["merged"].values() for names in own] == [["sow0", "sow1"]]
    if released:
        saved, seen = {key: saved[key] for key in ("classes", "train", "val", "test")}, record_seen(first)
    restore_split(index := fresh(), saved, Path("split.json"), ["sac"], seen)
    assert index.samples == first.samples

    swapped, shrunk, grown = fresh(), fresh(), fresh()
    a, b = (swapped.samples[names.index(saved["train"][n])] for n in (-1, -2))
    a.fingerprint, b.fingerprint = b.fingerprint, a.fingerprint
    shrunk.samples.pop()
    grown.samples += index_of(["sow9_0.bmp"]).samples
    for index, classes, cause in (
        (swapped, ["sac"], "another picture"),
        (shrunk, ["sac"], "gone"),
        (grown, ["sac"], "new"),
        (fresh(), ["cyst"], "classes were"),
    ):
        with pytest.raises(VisionkitError, match=f"no longer those.*{cause}"):
            restore_split(index, saved, Path("split.json"), classes, seen)

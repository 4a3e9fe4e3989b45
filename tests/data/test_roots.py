"""Several folders as one dataset."""

import numpy as np
import pytest
from helpers import boxes_of, messages, picture, put, write_labels

from visionkit import VisionkitError, saliency
from visionkit.data.roots import read_roots
from visionkit.data.splits import make_splits
from visionkit.detection import read_dataset

SAC, CYST = ("sac", 12, 16, 36, 48), ("cyst", 50, 2, 90, 30)


def folder(root, labels, kind="yolo", first_seed=0):
    for seed, name in enumerate(labels, first_seed):
        put(root / "images" / name, picture(seed))
    write_labels(root / "labels", kind, labels)
    return root


def test_formats_are_mixed_equal_names_stay_apart_and_classes_merge_by_name(tmp_path):
    old = folder(tmp_path / "old", {"1.png": [SAC]})
    new = folder(tmp_path / "runs/labelled", {"1.png": [CYST, SAC]}, first_seed=1)  # here class 0 is cyst
    more = folder(tmp_path / "more", {"1.png": [CYST]}, "coco", first_seed=2)
    index = read_roots(read_dataset, [old, str(new), more])
    assert boxes_of(index) == {
        "old/images/1.png": [SAC],
        "labelled/images/1.png": [CYST, SAC],
        "more/images/1.png": [CYST],
    }
    assert index.classes == {"sac": 0, "cyst": 1}
    assert boxes_of(read_roots(read_dataset, [old])) == {"1.png": [SAC]}
    with pytest.raises(VisionkitError, match="one for each"):
        read_roots(read_dataset, [old, new], old / "labels")


def test_a_corrected_copy_replaces_the_old_labels_and_keeps_its_split(tmp_path):
    old = folder(tmp_path / "old", {"val/1.png": [], "train/2.png": [SAC]})
    index = read_roots(read_dataset, [old, folder(tmp_path / "new", {"1.png": [SAC]}, "voc")])
    found = {sample.name: (sample.split, len(sample.objects)) for sample in index.samples}
    assert found == {"old/images/train/2.png": ("train", 1), "new/images/1.png": ("val", 1)}


def test_masks_take_the_other_folders_one_class(tmp_path):
    put(tmp_path / "old/images/1.png", picture(9))
    put(tmp_path / "old/masks/1.png", np.pad(np.full((32, 24), 255, np.uint8), ((16, 16), (12, 60))))
    index = read_roots(read_dataset, [tmp_path / "old", folder(tmp_path / "new", {"1.png": [SAC]})])
    assert list(boxes_of(index).values()) == [[SAC], [SAC]] and list(index.classes) == ["sac"]


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("prefix", ["sow", "a"])
def test_an_animal_in_two_folders_stays_on_one_side(tmp_path, prefix, given):
    sides = ["train/"] * 4 + ["val/"] * 2 if given else [""] * 6
    old = {f"{side}{prefix}{n}_{frame}.png": [SAC] for n, side in enumerate(sides) for frame in (1, 2)}
    new = {f"{prefix}{n}_{frame}.png": [SAC] for n in range(3, 9) for frame in (2, 3)}
    index = read_roots(read_dataset, [folder(tmp_path / "old", old), folder(tmp_path / "new", new, "coco", 50)])
    before = {sample.name: sample.split for sample in index.samples if sample.split}
    make_splits(index)
    assert not index.problems.errors and len(index.samples) == 24
    assert len({(sample.path.name.split("_")[0], sample.split) for sample in index.samples}) == 9
    assert all(sample.split == before.get(sample.name, sample.split or "a split") for sample in index.samples)


def test_saliency_folders_merge_if_all_or_none_have_depth(tmp_path):
    roots = [tmp_path / "a", tmp_path / "b"]
    for seed, root in enumerate(roots):
        put(root / "RGB/1.png", picture(seed))
        put(root / "GT/1.png", picture(seed)[..., 0] > 128)
    put(roots[0] / "depth/1.png", picture(5)[..., 0])
    assert "has no depth maps" in messages(read_roots(saliency.read_dataset, roots).problems.errors)
    index = read_roots(saliency.read_dataset, roots, depth=False)
    assert [sample.name for sample in index.samples] == ["a/RGB/1.png", "b/RGB/1.png"] and not index.problems.errors

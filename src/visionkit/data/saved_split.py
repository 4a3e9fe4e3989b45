"""split.json: which image lies in which split, and putting that back on a dataset."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from visionkit.data.duplicates import SAME, Fingerprints
from visionkit.data.groups import assign_groups, merged_groups
from visionkit.data.index import Index, S
from visionkit.data.matching import Matcher
from visionkit.data.names import SPLITS
from visionkit.data.splits import Seen
from visionkit.errors import FileError, VisionkitError


def describe_split(index: Index[S], classes: Sequence[str] = ()) -> dict[str, Any]:
    """The contents of split.json."""
    groups: dict[str, dict[str, list[str]]] = {split: defaultdict(list) for split in SPLITS}
    for sample in index.samples:
        if sample.split:
            groups[sample.split][sample.named_group or sample.name].append(sample.name)
    return {
        "classes": list(classes),
        **{split: [sample.name for sample in index.split(split)] for split in SPLITS},
        "unused": [sample.name for sample in index.samples if not sample.split],
        "summary": split_table(index),
        "groups": {split: dict(own) for split, own in groups.items()},
        "merged": {split: list(merged_groups(index.split(split)).values()) for split in SPLITS},
        "sets": {sample.name: sample.subset for sample in index.samples if sample.subset},
        "fingerprints": {sample.name: sample.fingerprint.hex() for sample in index.samples},
    }


def split_table(index: Index[S]) -> list[dict[str, Any]]:
    """A row for each split: its images and groups, how many of them are empty, and the images of each class."""
    rows = []
    classes = sorted({name for sample in index.samples for name in sample.contents})
    for split, samples in index.splits.items():
        groups = {sample.named_group or sample.name for sample in samples}
        filled = {sample.named_group or sample.name for sample in samples if sample.contents}
        images = Counter(name for sample in samples for name in sample.contents)
        rows.append(
            {
                "split": split,
                "images": len(samples),
                "empty images": sum(not sample.contents for sample in samples),
                "groups": len(groups),
                "empty groups": len(groups - filled),
                **{f"images with {name}": images[name] for name in classes if len(classes) > 1},
            }
        )
    return rows


def restore_split(
    index: Index[S],
    saved: Mapping[str, Any],
    source: Path,
    classes: Sequence[str] | None = None,
    seen: Seen | None = None,
    group: str = "auto",
) -> None:
    """Give each image the split that `saved`, the contents of the file `source`, has for it.

    Refuses if an image is gone, new or another picture, or if the `classes` differ. An older file has no
    fingerprints and no groups. The `seen` of its run's model and the rule `group` then stand in for them.
    """
    split_of = _splits_by_name(saved, source)
    if classes is not None and list(classes) != saved.get("classes", []):
        _refuse(index, source, f"the classes were {saved.get('classes')}, and are {list(classes)}")
    listed = {*split_of, *saved.get("unused", ())}
    extra = [sample for sample in index.samples if sample.name not in listed]
    if "unused" not in saved:  # such a file does not list the test images that were left out
        tested = Fingerprints([bytes.fromhex(text) for text in (seen or {}).get("test", ())])
        nearest = tested.nearest([sample.fingerprint for sample in extra])
        extra = [
            sample
            for sample, found in zip(extra, nearest, strict=True)
            if not ((found and found[1] <= SAME) if seen else sample.split == "test")
        ]
    _check_pictures(index, saved, source, SPLITS, seen)
    if extra:
        _refuse(index, source, f"{len(extra)} are new, such as {extra[0].name}")
    # What was left out of a given test split goes back there, for `exclude_seen` to take out and count again.
    given_test = {sample.name for sample in index.split("test")}
    again = given_test if given_test.issuperset(saved["test"]) else set()
    for sample in index.samples:
        sample.split = split_of.get(sample.name, "test" if sample.name in again else None)
    _restore_groups(index, saved, group)
    index.notes.append(f"The split is the one saved in {source}.")


def select_split(
    index: Index[S],
    saved: Mapping[str, Any],
    source: Path,
    split: str,
    seen: Seen | None = None,
    group: str = "auto",
) -> None:
    """Make the images of one saved split the test images, and all others unsplit."""
    split_of = _splits_by_name(saved, source)
    if not saved[split]:
        raise FileError(source, f"has no {split} images")
    _check_pictures(index, saved, source, [split], seen)
    _restore_groups(index, saved, group)
    for sample in index.samples:
        sample.split = "test" if split_of.get(sample.name) == split else None
    index.notes.append(f"These are the {split} images of {source}.")


def find_images(matcher: Matcher, names: Collection[str], labels: Path) -> set[str]:
    """Another run's images, under the names that they have among these labels. All must be there."""
    found = {name: matcher.find(name, labels) for name in names}
    if missing := [name for name, own in found.items() if own is None]:
        raise FileError(labels, f"has no labels for {len(missing)} of that run's images, such as {missing[0]}")
    return set(filter(None, found.values()))


def _splits_by_name(saved: Mapping[str, Any], source: Path) -> dict[str, str]:
    try:
        return {name: split for split in SPLITS for name in saved[split]}
    except (KeyError, TypeError) as error:
        raise FileError(source, "is not the split.json of a training run") from error


def _check_pictures(
    index: Index[S], saved: Mapping[str, Any], source: Path, splits: Sequence[str], seen: Seen | None
) -> None:
    now = {sample.name: sample.fingerprint for sample in index.samples}
    if gone := [name for split in splits for name in saved[split] if name not in now]:
        _refuse(index, source, f"{len(gone)} are gone, such as {gone[0]}")

    def same(name: str, text: str) -> bool:
        return (int.from_bytes(now[name]) ^ int(text, 16)).bit_count() <= SAME

    for split in splits:
        if "fingerprints" in saved:
            changed = [name for name in saved[split] if not same(name, saved["fingerprints"][name])]
        elif seen:  # in the same order as the names, with any left-out test images between them
            remaining = iter(seen[split])
            changed = [name for name in saved[split] if not any(same(name, text) for text in remaining)]
        else:
            continue
        if changed:
            _refuse(index, source, f"{changed[0]} is another picture now")


def _restore_groups(index: Index[S], saved: Mapping[str, Any], rule: str) -> None:
    if "groups" not in saved:
        assign_groups(index.samples, rule)
        return
    samples = {sample.name: sample for sample in index.samples}
    for split, groups in saved["groups"].items():
        joined = {name: names[0] for names in saved["merged"][split] for name in names}
        for group, names in groups.items():
            for sample in filter(None, map(samples.get, names)):
                sample.named_group, sample.group = group, joined.get(group, group)
                sample.subset = saved["sets"].get(sample.name, "")


def _refuse(index: Index[S], source: Path, reason: str) -> None:
    raise VisionkitError(f"The images or classes in {index.location} are no longer those in {source}: {reason}.")

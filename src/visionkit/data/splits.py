"""Splits that do not leak: made for training, and recalled from a model's fingerprints for evaluation."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from visionkit.data.duplicates import SAME, Fingerprints
from visionkit.data.groups import assign_groups, certain_groups, name_groups
from visionkit.data.index import Index, S, Sample
from visionkit.data.names import SPLITS
from visionkit.errors import VisionkitError

Seen = Mapping[str, Sequence[str]]  # a split → the fingerprints of its images, in hexadecimal


def settle_given(index: Index[S]) -> None:
    """Decide what becomes of the images that lie outside the splits found on disk."""
    given = {sample.split for sample in index.samples} - {None}
    outside = [sample for sample in index.samples if sample.split is None]
    if given == {"train"} and not outside:  # labelling tools export everything as "train"
        for sample in index.samples:
            sample.split = None
    elif given and outside and (given == {"train"} or "train" not in given):
        split = "test" if "train" in given else "train"
        index.notes.append(f"{len(outside)} images in no split, such as {outside[0].name}, are taken for {split}.")
        for sample in outside:
            sample.split = split
    elif given:
        for sample in outside:
            index.problems.warn(sample.path, "is in none of the splits, so it is left out")
        index.samples = [sample for sample in index.samples if sample.split]


def make_splits(
    index: Index[S], group: str = "auto", shares: Sequence[float] = (6, 2, 2), seed: int = 0, seen: Seen | None = None
) -> None:
    """Split an unsplit data set, or take validation images out of a given training split. Lists any leak.

    Groups that a trained model has `seen` in training or validation stay there, if the others can fill the rest.
    """
    if len(shares) != 3 or min(shares) < 0 or min(shares[:2]) == 0:
        raise VisionkitError("dataset.shares needs three numbers for train, val and test, the first two above zero.")
    wanted = dict(zip(SPLITS, shares, strict=True))
    pool = [sample for sample in index.samples if sample.split is None]
    if not pool:
        _list_leaks(index, group)
        if not index.split("val"):
            pool, wanted = index.split("train"), {"train": shares[0] + shares[2], "val": shares[1]}
    if not pool:
        index.notes.append("The splits are used as given.")
        return
    wanted = {split: share for split, share in wanted.items() if share}
    index.notes.append(assign_groups(pool, group))
    groups = defaultdict(list)
    for sample in pool:
        groups[sample.group].append(sample)
    if len(groups) < len(wanted):
        index.problems.error(
            index.root,
            f"the images form {len(groups)} group(s), too few to split into {', '.join(wanted)}. Add images of other "
            "animals or scenes, give a split, or pass dataset.group=none to split by frame",
        )
        return
    pinned: dict[str, str] = {}
    if seen:
        for split in ("val", "train"):
            known = Fingerprints([bytes.fromhex(text) for text in seen.get(split, ())])
            pinned |= {sample.group: split for sample, found in _with_nearest(pool, known) if found}
    if len(groups) - len(pinned) < len(wanted.keys() - pinned.values()):
        index.notes.append("The model has seen nearly all of these images, so its val score on them is optimistic.")
        pinned = {}
    _deal(groups, wanted, seed, pinned)
    index.notes.append(
        f"They are split {':'.join(f'{share:g}' for share in wanted.values())} with dataset.seed={seed}."
    )


def _deal(
    groups: Mapping[str, Sequence[Sample]], shares: Mapping[str, float], seed: int, pinned: Mapping[str, str]
) -> None:
    """In a seeded order, give each group to the split that lacks the most images. No split stays empty."""
    total = sum(map(len, groups.values()))
    lacking = {split: share / sum(shares.values()) * total for split, share in shares.items()}
    large = 0.1 * total  # large groups go first, while there is room for them

    def order(name: str) -> tuple[bool, int, bytes]:
        size = len(groups[name])
        return (
            name not in pinned,
            -size * (size > large),
            hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest(),
        )

    empty = list(shares)
    for dealt, name in enumerate(sorted(groups, key=order)):
        split = pinned.get(name) or max(
            empty if len(groups) - dealt <= len(empty) else lacking, key=lacking.__getitem__
        )
        lacking[split] -= len(groups[name])
        empty = [other for other in empty if other != split]
        for sample in groups[name]:
            sample.split = split


def _kind(distance: int) -> str:
    return "the same picture as" if distance <= SAME else "a near-duplicate of"


def _with_nearest(samples: Sequence[S], among: Fingerprints) -> Iterator[tuple[S, tuple[int, int] | None]]:
    return zip(samples, among.nearest([sample.fingerprint for sample in samples]), strict=True)


def _list_leaks(index: Index[S], group: str) -> None:
    earlier: list[S] = []
    for split in SPLITS:
        fingerprints = Fingerprints([sample.fingerprint for sample in earlier])
        for sample, found in _with_nearest(index.split(split), fingerprints):
            if found:
                twin = earlier[found[0]]
                index.problems.warn(sample.path, f"in {split}, is {_kind(found[1])} {twin.name} in {twin.split}")
        earlier += index.split(split)
    names = [sample.name for sample in earlier]
    # A guess from the start of the names is good enough to split by, but not to accuse a given split.
    groups = certain_groups(names) if group == "auto" else name_groups(names, group)[0]
    sides: dict[str, dict[str | None, S]] = defaultdict(dict)
    for sample, name in zip(earlier, groups, strict=True):
        sides[name].setdefault(sample.split, sample)
    for name, (first, *others) in ((name, own.values()) for name, own in sides.items()):
        for other in others:
            index.problems.warn(
                other.path, f"in {other.split}, shares group '{name}' with {first.name} in {first.split}"
            )


def record_seen(index: Index[S]) -> dict[str, list[str]]:
    """What a model file keeps of its data, for `recall`."""
    return {split: [sample.fingerprint.hex() for sample in index.split(split)] for split in SPLITS}


def exclude_seen(index: Index[S], seen: Seen, group: str = "auto", list_twins: bool = False) -> int:
    """Keep what a model was trained on out of the test split. Returns how many images that takes out.

    In an unsplit folder, the images that the model knows go back to their splits. A new image is a test image, unless
    it is a near-duplicate of a training or validation image or shares a group with one. A given split loses only
    the test images that are the same picture as a training image; `list_twins` warns of the other look-alikes.
    """
    splits = [split for split in SPLITS for _ in seen.get(split, ())]
    fingerprints = [bytes.fromhex(text) for split in SPLITS for text in seen.get(split, ())]
    if any(sample.split for sample in index.samples):
        trained, left_out = Fingerprints(fingerprints[: splits.count("train")]), 0
        for sample, found in _with_nearest(index.split("test") + index.split("val") * list_twins, trained):
            if not found:
                continue
            if sample.split == "test" and found[1] <= SAME:
                sample.split, left_out = None, left_out + 1
            elif list_twins:
                index.problems.warn(
                    sample.path, f"in {sample.split}, is {_kind(found[1])} an image that trained the model"
                )
        return left_out

    known, used = Fingerprints(fingerprints), Fingerprints(fingerprints[: len(splits) - splits.count("test")])
    assign_groups(index.samples, group)
    tainted = set()
    like_used = used.nearest([sample.fingerprint for sample in index.samples])
    for (sample, found), twin in zip(_with_nearest(index.samples, known), like_used, strict=True):
        if found and found[1] <= SAME:
            sample.split = splits[found[0]]
        if sample.split != "test" and (sample.split or (group != "none" and twin)):
            tainted.add(sample.group)
    for sample in index.samples:
        if sample.split is None and sample.group not in tainted:
            sample.split = "test"
    return len(index.samples) - len(index.split("test"))

"""Splits that do not leak: made for training, and recalled from a model's fingerprints for evaluation."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from visionkit.data.duplicates import SAME, Fingerprints
from visionkit.data.groups import assign_groups, certain_groups, sample_groups
from visionkit.data.index import Index, S, Sample
from visionkit.data.names import SPLITS
from visionkit.data.stratify import deal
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
    index: Index[S],
    group: str = "auto",
    shares: Sequence[float] = (6, 2, 2),
    seed: int = 0,
    seen: Seen | None = None,
    folds: int | None = None,
    fold: int = 0,
) -> None:
    """Split an unsplit dataset, or take validation images out of a given training split. Lists any leak.

    With `folds`, fold number `fold` is the test split, and validation comes out of the others. Given train and val
    splits are pooled for that, and a given test split is set aside.

    Groups that a trained model has `seen` in training or validation stay there, and never become test images.
    """
    if len(shares) != 3 or min(shares) < 0 or min(shares[:2]) == 0:
        raise VisionkitError("dataset.shares needs three numbers for train, val and test, the first two above zero.")
    wanted = {split: share for split, share in zip(SPLITS, shares, strict=True) if share}
    without_test = {"train": shares[0] + shares[2], "val": shares[1]}
    pool = [sample for sample in index.samples if sample.split is None]
    if folds is not None:
        _check_folds(folds, fold)
        pool, wanted = _pool_for_folds(index), without_test
    elif len(pool) < len(index.samples) or not pool:
        if pool:
            _extend_given(index, pool, wanted, group, seed, seen or {})
        _list_leaks(index, group)
        group_given(index, group)
        if index.split("val") or not index.split("train"):
            if not pool:
                index.notes.append("The splits are used as given.")
            return
        pool, wanted = index.split("train"), without_test

    index.notes.append(assign_groups(pool, group))
    groups, pinned = _by_group(pool), _pinned(pool, seen or {})
    if folds is not None:
        unseen = {name: own for name, own in groups.items() if name not in pinned}
        if len(unseen) < folds or len(groups) - math.ceil(len(unseen) / folds) < 2:
            return _refuse_few(index, f"{len(unseen)}{' unseen' if pinned else ''}", f"{folds} folds")
        for name, number in deal(unseen, dict.fromkeys(range(folds), 1), seed).items():
            if number == fold:
                for sample in groups.pop(name):
                    sample.split = "test"
        index.notes.append(f"Fold {fold} of folds 0 to {folds - 1} is the test split.")
    if len(groups) < len(wanted):
        return _refuse_few(index, str(len(groups)), ", ".join(wanted))

    def can_fill() -> bool:
        return len(groups) - len(pinned) >= len(wanted.keys() - pinned.values())

    if not can_fill() and "test" in wanted:
        index.notes.append("The model has seen nearly all of these images, which leaves none for a test split.")
        wanted = without_test
    if not can_fill():
        index.notes.append("The model has seen nearly all of these images, so its val score on them is optimistic.")
        pinned = {}
    for name, split in deal(groups, wanted, seed, pinned).items():
        for sample in groups[name]:
            sample.split = split
    ratio = ":".join(f"{share:g}" for share in wanted.values())
    index.notes.append(
        f"{'They are' if folds is None else 'The rest are'} split {ratio} with dataset.seed={seed}, "
        "stratified by class and by empty or not."
    )


def _extend_given(
    index: Index[S], unsplit: Sequence[S], sizes: Mapping[str, float], group: str, seed: int, seen: Seen
) -> None:
    """Deal the images of an unsplit root into the other roots' splits. A group that is in one already stays there."""
    index.notes.append(assign_groups(index.samples, group))
    given = {sample.group: split for split in reversed(SPLITS) for sample in index.split(split)}
    pinned, groups = _pinned(unsplit, seen) | given, _by_group(unsplit)
    sizes = {split: sizes.get(split, 0) if split in ("train", *given.values()) else 0 for split in SPLITS}
    for name, split in deal(groups, sizes, seed, pinned, fill=False).items():
        for sample in groups[name]:
            sample.split = split
    index.notes.append(f"{len(unsplit)} images in no split are dealt into the given ones with dataset.seed={seed}.")


def _by_group(samples: Sequence[S]) -> dict[str, list[S]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return groups


def _check_folds(folds: int, fold: int) -> None:
    if type(folds) is not int or folds < 2:
        raise VisionkitError(f"dataset.folds must be a whole number of at least 2, not '{folds}'.")
    if type(fold) is not int or not 0 <= fold < folds:
        raise VisionkitError(f"dataset.fold must be a whole number from 0 to {folds - 1}, not '{fold}'.")


def _pool_for_folds(index: Index[S]) -> list[S]:
    pool = [sample for sample in index.samples if sample.split != "test"] or index.samples
    if aside := len(index.samples) - len(pool):
        index.notes.append(f"The {aside} given test images take no part in the cross-validation.")
    for sample in index.samples:
        sample.split, sample.subset = None, ""
    return pool


def _refuse_few(index: Index[S], count: str, parts: str) -> None:
    index.problems.error(
        index.root,
        f"the images form {count} group(s), too few to split into {parts}. Add images of other "
        "animals or scenes, give a split, or pass dataset.group=none to split by frame",
    )


def _pinned(pool: Sequence[Sample], seen: Seen) -> dict[str, str]:
    """The split of each group that a model has seen. Training counts before validation."""
    pinned: dict[str, str] = {}
    for split in ("val", "train"):
        if seen.get(split):
            pinned |= {sample.group: split for sample, found in _with_nearest(pool, _known(seen, split)) if found}
    return pinned


def group_given(index: Index[S], group: str = "auto") -> None:
    """Find the groups within each set of each given split, which the intervals of its scores need."""
    sets = defaultdict(list)
    for sample in index.samples:
        if sample.split:
            sets[sample.split, sample.subset].append(sample)
    for (split, _), samples in sets.items():
        assign_groups(samples, group, merge=split != "train")  # merging is quadratic, and train is rarely scored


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
    groups = certain_groups(names) if group == "auto" else sample_groups(earlier, group)[0]
    sides: dict[str, dict[str | None, S]] = defaultdict(dict)
    for sample, name in zip(earlier, groups, strict=True):
        sides[name].setdefault(sample.split, sample)
    for name, (first, *others) in ((name, own.values()) for name, own in sides.items()):
        for other in others:
            index.problems.warn(
                other.path, f"in {other.split}, shares group '{name}' with {first.name} in {first.split}"
            )


def record_seen(index: Index[S], parent: Seen | None = None) -> dict[str, list[str]]:
    """What a model file keeps of its data, for `exclude_seen`.

    A fine-tuned model has also seen all that trained or chose its `parent`, and so on through the generations.
    """
    seen = {split: [sample.fingerprint.hex() for sample in index.split(split)] for split in SPLITS}
    for split in ("train", "val"):
        own = set(seen[split])
        seen[split] += [text for text in (parent or {}).get(split, ()) if text not in own]
    return seen


def exclude_seen(index: Index[S], seen: Seen, group: str = "auto", list_twins: bool = False) -> int:
    """Keep what trained or chose a model out of the test split. Returns how many images that takes out.

    In an unsplit folder, the images that the model knows go back to their splits. A new image is a test image, unless
    it is a near-duplicate of a training or validation image or shares a group with one. A given split loses only
    the test images that are the same picture as one of those; `list_twins` warns of the other look-alikes.
    """
    if not any(sample.split for sample in index.samples):
        return _recall_unsplit(index, seen, group)
    left_out = 0
    for sample, found in _with_nearest(index.split("test"), _known(seen, "train", "val")):
        if found and found[1] <= SAME:
            sample.split, left_out = None, left_out + 1
        elif found and list_twins:
            index.problems.warn(sample.path, "in test, is a near-duplicate of an image that the model has seen")
    if list_twins:
        for sample, found in _with_nearest(index.split("val"), _known(seen, "train")):
            if found:
                index.problems.warn(sample.path, f"in val, is {_kind(found[1])} an image that trained the model")
    return left_out


def recall_splits(index: Index[S], seen: Seen, group: str = "auto") -> int:
    """`exclude_seen` for a dataset as it was read from disk: split, unsplit or partly split. Also finds the groups."""
    _undo_pooled_splits(index, seen)
    if all(sample.split for sample in index.samples):
        group_given(index, group)
        return exclude_seen(index, seen, list_twins=True)
    left_out = _recall_unsplit(index, seen, group)
    return left_out + exclude_seen(index, seen) if index.split("test") else left_out


def exclude_seen_groups(index: Index[S], seen: Seen, group: str = "auto") -> int:
    """Take each group that trained or chose a model out of the test split. Returns how many images that is."""
    near = _with_nearest(index.samples, _known(seen, "train", "val"))
    tainted = {sample.group for sample, found in near if found and (group != "none" or found[1] <= SAME)}
    left_out = [sample for sample in index.split("test") if sample.group in tainted]
    for sample in left_out:
        sample.split = None
    return len(left_out)


def _known(seen: Seen, *splits: str) -> Fingerprints:
    return Fingerprints([bytes.fromhex(text) for split in splits for text in seen.get(split, ())])


def _recall_unsplit(index: Index[S], seen: Seen, group: str) -> int:
    assign_groups(index.samples, group)
    unsplit = [sample for sample in index.samples if sample.split is None]
    tainted = {sample.group for sample in index.samples if sample.split in ("train", "val")}
    for split in SPLITS:
        for sample, found in _with_nearest([own for own in unsplit if not own.split], _known(seen, split)):
            if found and found[1] <= SAME:
                sample.split = split
            if found and split != "test" and (sample.split or group != "none"):
                tainted.add(sample.group)
    for sample in unsplit:
        if sample.split is None and sample.group not in tainted:
            sample.split = "test"
    return sum(sample.split != "test" for sample in unsplit)


def _undo_pooled_splits(index: Index[S], seen: Seen) -> None:
    """Undo the given train and val splits if cross-validation has pooled them, and taken the model's test images
    from them."""

    def hold(samples: Sequence[S], texts: Sequence[str]) -> bool:
        nearest = Fingerprints([sample.fingerprint for sample in samples]).nearest([*map(bytes.fromhex, texts)])
        return all(found and found[1] <= SAME for found in nearest)

    if not (seen.get("test") and index.split("train")) or hold(index.split("test"), seen["test"]):
        return
    pool = index.split("train") + index.split("val")
    if hold(pool, [*seen["test"], *seen["train"][:1]]):
        index.notes.append("The model was trained on another split of these images, so that split is used.")
        index.samples = pool
        for sample in pool:
            sample.split, sample.subset = None, ""

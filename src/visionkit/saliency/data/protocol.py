"""Benchmark sets under one root: which train, and which are scored one by one."""

from collections.abc import Sequence

from visionkit.data.index import Index, S, Sample
from visionkit.data.names import parts, place
from visionkit.data.sets import ALIASES, set_folder
from visionkit.media.files import canonical


def _words(sample: Sample) -> set[str]:
    return {ALIASES.get(word, word) for name in place(parts(sample.name)[0]).names for word in (name, *name.split("_"))}


def apply_protocol(index: Index[S], train_sets: Sequence[str], test_sets: Sequence[str]) -> None:
    """Keep the named sets only. A set that serves both ends must come with its split."""
    kept = []
    for sample in index.samples:
        words = _words(sample)
        trains, tests = ([name for name in sets if canonical(name) in words] for sets in (train_sets, test_sets))
        if sample.split is None and trains and tests:
            folder = sample.path.parent.parent
            index.problems.error(folder, f"{trains[0]} needs train.txt and test.txt, or folders named train and test")
            continue
        if sample.split is None:
            sample.split = "train" if trains else "test"
        pooled = not place(parts(sample.name)[0]).names  # many copies pour the training sets into one folder
        if tests if sample.split == "test" else trains or pooled:
            sample.subset = tests[0] if sample.split == "test" else ""
            kept.append(sample)
    if left_out := len(index.samples) - len(kept):
        index.notes.append(f"{left_out} images outside the protocol's sets are left out.")
    index.samples = kept
    for name in test_sets:
        if not any(sample.subset == name for sample in kept):
            index.problems.warn(index.root, f"has no test images of {name}")


def name_sets(index: Index[S], split: str = "test") -> None:
    """Images of a split that lie in several sets, each with its own image folder, are scored set by set."""
    samples = index.split(split)
    names = [set_folder(sample.name) for sample in samples]
    if len(set(names)) > 1:
        for sample, name in zip(samples, names, strict=True):
            sample.subset = name or split

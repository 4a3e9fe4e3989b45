"""Splits that come with the data as lists of names, such as `train.txt` or VOC's `ImageSets/Main/val.txt`."""

from collections.abc import Iterable
from pathlib import Path

from visionkit.data.index import Index, S
from visionkit.data.matching import Matcher
from visionkit.data.names import SPLITS, fold, parts
from visionkit.media.files import PICTURE_SUFFIXES
from visionkit.media.text import read_lines

LIST_NAMES = {**{split: split for split in SPLITS}, "valid": "val", "validation": "val", "trainval": "train"}


def find_lists(files: dict[str, Path]) -> list[tuple[str, str, Path]]:
    """Each list file's split, relative folder and path."""
    names = [name for name, file in files.items() if file.suffix.lower() == ".txt" and fold(file.stem) in LIST_NAMES]
    if any("ImageSets/Main" in name for name in names):  # VOC keeps other tasks' lists beside these
        names = [name for name in names if "ImageSets" not in name or "ImageSets/Main" in name]
    with_train = {parts(name)[0] for name in names if fold(parts(name)[1]) == "train"}
    return [
        (LIST_NAMES[fold(stem)], folder, files[name])
        for name in names
        for folder, stem, _ in [parts(name)]
        if fold(stem) != "trainval" or folder not in with_train
    ]


def apply_lists(index: Index[S], lists: Iterable[tuple[str, str, Path]]) -> None:
    """Set the split of each sample that a list names. An image in two lists is held out, and reported."""
    samples = {sample.name: sample for sample in index.samples}
    matcher: Matcher | None = None
    listed: dict[str, str] = {}
    for split, folder, file in sorted(lists, key=lambda entry: SPLITS.index(entry[0])):
        matcher = matcher or Matcher(samples)
        with index.problems.collect():
            for line, text in read_lines(file):
                entry = text.strip('"')
                entry += "" if parts(entry)[2] in PICTURE_SUFFIXES else ".any"  # a bare stem may hold dots
                name = matcher.find(f"{folder}/{entry}", file, line)
                if name is None:
                    index.problems.warn(file, f"lists '{text}', but there is no such image", line)
                    continue
                if listed.get(name, split) != split:
                    index.problems.warn(
                        file, f"'{text}' is listed for {listed[name]} too; it is used for {split}", line
                    )
                samples[name].split = listed[name] = split

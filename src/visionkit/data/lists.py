"""Splits that come with the data as lists of names, such as `train.txt` or VOC's `ImageSets/Main/val.txt`."""

import re
from collections.abc import Iterable
from pathlib import Path

from visionkit.data.index import Index, S
from visionkit.data.matching import Matcher
from visionkit.data.names import SPLITS, parts
from visionkit.media.files import PICTURE_SUFFIXES, canonical
from visionkit.media.text import read_lines

LIST_NAMES = {**{split: split for split in SPLITS}, "valid": "val", "validation": "val", "trainval": "train"}
_LIST_START = re.compile(r"(?:^|/)(?:train|val|test)[^/]*$", re.IGNORECASE)
_LIST_SUFFIX = re.compile(r"[_-]?(list|files|names|ids|set)$")


def find_lists(files: dict[str, Path]) -> dict[str, str]:
    """The relative path of each list file, and its split. Beside a test.jpg, test.txt is that image's labels."""
    stems = {name: _LIST_SUFFIX.sub("", canonical(parts(name)[1])) for name in files if _LIST_START.search(name)}
    listlike = [name for name, stem in stems.items() if stem in LIST_NAMES]
    pictures = {parts(name)[1] for name in listlike if parts(name)[2] in PICTURE_SUFFIXES}
    return {
        name: LIST_NAMES[stems[name]]
        for name in listlike
        if parts(name)[2] == ".txt" and parts(name)[1] not in pictures
    }


def apply_found_lists(index: Index[S], files: dict[str, Path]) -> None:
    lists = find_lists(files)
    if any("ImageSets/Main" in name for name in lists):  # VOC keeps other tasks' lists beside these
        lists = {name: split for name, split in lists.items() if "ImageSets" not in name or "ImageSets/Main" in name}
    lists = {
        name: split for name, split in lists.items() if name.replace("trainval", "train") not in lists.keys() - {name}
    }
    apply_lists(index, [(split, parts(name)[0], files[name]) for name, split in lists.items()])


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

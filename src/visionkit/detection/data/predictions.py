"""Telling a detector's predictions, which people leave in the data folder, from the labels."""

import re
from pathlib import Path

from visionkit.data.names import parts
from visionkit.data.problems import Problems
from visionkit.media.files import IMAGE_SUFFIXES, canonical

_OUTPUTS = re.compile(
    r"(?:^|/)(?:"
    r"runs/(?:detect|segment|pose|obb|classify|track|predict|train|val|test|exp)(?:-seg)?\d*"
    r"|(?:(?:\w+[_-])?(?:preds?|predict|predicted|predictions)|prediction|inference|detection-results)"
    r"(?:[_-]?\d+|[_-]labels)?"
    r")(?=/)"
)


def without_predictions(root: Path, files: dict[str, Path], problems: Problems) -> dict[str, Path]:
    """The files less those in folders such as runs/detect/predict or predictions, unless all images lie there."""
    folders = {folder: _OUTPUTS.search(canonical(f"{folder}/")) for folder in {parts(name)[0] for name in files}}
    if not any(folders.values()):
        return files
    kept = {name: file for name, file in files.items() if not folders[parts(name)[0]]}
    if not any(parts(name)[2] in IMAGE_SUFFIXES for name in kept):
        return files
    for folder, match in sorted(folders.items()):
        if match:
            top = root.joinpath(*folder.split("/")[: match.string.count("/", 0, match.end()) + 1])
            problems.warn(
                top, "looks like a detector's output, so it is left out. To use it, give it as a dataset.root"
            )
    return kept

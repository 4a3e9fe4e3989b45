"""Which frames show one animal or scene, and so must stay on one side of a split."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from visionkit.data.duplicates import Fingerprints
from visionkit.data.index import Sample
from visionkit.data.names import fold, parts, place
from visionkit.errors import VisionkitError

_ROBOFLOW_COPY = re.compile(r"_(jpe?g|png|bmp)\.rf\.\w+$")
_FIELD = re.compile(r"[^\W_]+")


def name_groups(names: Sequence[str], rule: str) -> tuple[list[str], str]:
    """Each relative path's group under `rule` ("auto", "folder", "none" or a regular expression), and how it was found.

    >>> name_groups([f"sow{sow}_{frame}.bmp" for sow in (1, 2, 3) for frame in (1, 2)], "auto")
    (['sow1', 'sow1', 'sow2', 'sow2', 'sow3', 'sow3'], "the start of the path, such as 'sow1'")
    """
    if rule == "none":
        return list(names), "nothing: each frame stands alone, as in the sac paper"
    if rule == "folder":
        return ["/".join(place(parts(name)[0]).names) for name in names], "subfolder"
    if rule == "auto":
        return _guess(names)
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise VisionkitError(
            f"The group '{rule}' is not auto, folder, none or a regular expression: {error}."
        ) from error
    groups = []
    for name in names:
        match = pattern.search(name.rpartition("/")[2]) or pattern.search(name)
        if not match:
            raise VisionkitError(f"The group pattern '{rule}' does not match {name}. It must match every image.")
        groups.append("/".join(filter(None, match.groups())) or match[0])
    return groups, f"the pattern {rule}"


def _guess(names: Sequence[str]) -> tuple[list[str], str]:
    """The shortest start of the path that parts the images into enough groups for a split."""
    fields = []
    for name in names:
        folder, stem, _ = parts(name)
        fields.append([*place(folder).names, *_FIELD.findall(_ROBOFLOW_COPY.sub("", fold(stem)))])
    for length in range(1, max(map(len, fields), default=0) + 1):
        groups = ["_".join(own[:length]) for own in fields]
        sizes = Counter(groups)
        if len(sizes) == len(names):
            break
        # Three or four names are more often classes than animals, unless they are numbered.
        numbered = len(sizes) < 5 and all(re.search(r"\d", group) for group in sizes)
        if len(sizes) >= (3 if numbered else 5) and max(sizes.values()) <= 0.7 * len(names):
            return groups, f"the start of the path, such as '{sizes.most_common(1)[0][0]}'"
    return list(names), "no name pattern or subfolder, since none was found"


def assign_groups(samples: Sequence[Sample], rule: str) -> str:
    """Set each sample's group, merging groups that hold near-duplicates. Returns a sentence that says how."""
    names, how = name_groups([sample.name for sample in samples], rule)
    unique, numbers = np.unique(names, return_inverse=True)
    if rule != "none":
        numbers = Fingerprints([sample.fingerprint for sample in samples]).join(numbers)
        how += f"; and by near-duplicates, which merged {len(unique) - len(set(numbers.tolist()))}"
    for sample, number in zip(samples, numbers, strict=True):
        sample.group = str(unique[number])
    return f"{len(samples)} images form {len(set(numbers.tolist()))} groups (dataset.group={rule}), by {how}."

"""Which frames show one animal or scene, and so must stay on one side of a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from visionkit.data.duplicates import Fingerprints
from visionkit.data.index import Sample
from visionkit.data.names import parts, place
from visionkit.errors import VisionkitError
from visionkit.media.files import canonical

_ROBOFLOW_COPY = re.compile(r"_(jpe?g|png|bmp)\.rf\.\w+$")
_SUBJECT = re.compile(r"(?<![a-z])(sow|pig|gilt|cow|ewe|mare|animal|patient|subject)[ _#-]?0*(\d+)")
_CLASS_WORDS = {"benign", "malignant", "normal", "positive", "negative", "pregnant", "empty", "background"}
_FIELD = re.compile(r"[^\W_]+")


def name_groups(names: Sequence[str], rule: str) -> tuple[list[str], str]:
    """Each relative path's group under `rule` ("auto", "folder", "none" or a regular expression), and how it was found.

    >>> name_groups([f"sow{sow}_{frame}.bmp" for sow in (1, 2, 3) for frame in (1, 2)], "auto")
    (['sow1', 'sow1', 'sow2', 'sow2', 'sow3', 'sow3'], "the animal or subject in the path, such as 'sow1'")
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
            hint = "Start it with (?i) to ignore case" if re.search(rule, name, re.I) else "It must match every file"
            raise VisionkitError(f"The group pattern '{rule}' does not match {name}. {hint}.")
        groups.append("/".join(filter(None, match.groups())) or match[0])
    return groups, f"the pattern {rule}"


def certain_groups(names: Sequence[str]) -> list[str]:
    """Groups that the names state outright: a numbered animal anywhere in the path, or Roboflow's source image."""
    groups = []
    for name in names:
        if match := _SUBJECT.search(canonical(name)):
            groups.append(f"{match[1]}{match[2]}")
        else:
            stem = parts(name)[1]
            groups.append(_ROBOFLOW_COPY.sub("", stem) if _ROBOFLOW_COPY.search(stem) else name)
    return groups


def _guess(names: Sequence[str]) -> tuple[list[str], str]:
    """Numbered animals, or else the shortest start of the path that parts the images into enough groups."""
    if sum(bool(_SUBJECT.search(canonical(name))) for name in names) > len(names) / 2:
        groups = certain_groups(names)
        return groups, f"the animal or subject in the path, such as '{Counter(groups).most_common(1)[0][0]}'"
    folders = [[name for name in place(parts(name)[0]).names if name not in _CLASS_WORDS] for name in names]
    stems = (_FIELD.findall(_ROBOFLOW_COPY.sub("", canonical(parts(name)[1]))) for name in names)
    fields = [[*folder, *stem] for folder, stem in zip(folders, stems, strict=True)]
    passed_over, depth = "", min(map(len, folders), default=0)
    for length in range(1, max(map(len, fields), default=0) + 1):
        groups = ["_".join(own[:length]) for own in fields]
        sizes = Counter(groups)
        if len(sizes) == len(names):
            break
        # Subfolders and numbers are deliberate. A few different words are more often classes, or stray files.
        deliberate = length <= depth or all(re.search(r"\d", group) for group in sizes)
        if len(sizes) >= 3 if deliberate else len(sizes) >= 5 and max(sizes.values()) <= 0.7 * len(names):
            return groups, f"the start of the path, such as '{sizes.most_common(1)[0][0]}'"
        if len(sizes) > 1 and not passed_over:
            examples = " and ".join(f"'{group}'" for group, _ in sizes.most_common(2))
            passed_over = f" ({examples} give too few groups; if they are animals, frames of one are on both sides)"
    return list(names), f"no name pattern or subfolder{passed_over}"


def sample_groups(samples: Sequence[Sample], rule: str) -> tuple[list[str], str]:
    """`name_groups` for the samples of one root or several. An animal that lies in two roots is one group."""
    sources = {sample.source for sample in samples}
    if rule not in ("auto", "folder") or sources <= {""} or any(_SUBJECT.search(canonical(own)) for own in sources):
        return name_groups([sample.name for sample in samples], rule)

    def local_groups(own: Sequence[Sample]) -> tuple[list[str], str]:
        groups, how = name_groups([sample.local_name for sample in own], rule)
        return [s.name if group == s.local_name else group for s, group in zip(own, groups, strict=True)], how

    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    # Each root may name its files in its own way, so whatever a guess within one root joins is joined too.
    together, how = local_groups(samples)
    joined, shared = DisjointSet(together), dict(zip((sample.name for sample in samples), together, strict=True))
    for source in sorted(sources):
        own = [sample for sample in samples if sample.source == source]
        for sample, group in zip(own, local_groups(own)[0], strict=True):
            joined.add(group)
            joined.merge(group, shared[sample.name])
    names = {name: first for subset in joined.subsets() for first in [min(subset, key=_brevity)] for name in subset}
    return [names[group] for group in together], how


def _brevity(name: str) -> tuple[int, str]:
    return len(name), name


def assign_groups(samples: Sequence[Sample], rule: str, merge: bool = True) -> str:
    """Set each sample's group, and `merge` those that hold near-duplicates. Returns a sentence that says how."""
    names, how = sample_groups(samples, rule)
    unique, numbers = np.unique(names, return_inverse=True)
    merge = merge and rule != "none" and all(sample.fingerprint for sample in samples)
    if merge:
        numbers = Fingerprints([sample.fingerprint for sample in samples]).join(numbers)
    for sample, name, number in zip(samples, names, numbers, strict=True):
        sample.named_group, sample.group = name, str(unique[number])
    count = len(set(numbers.tolist()))
    if merge:
        how += f"; and by near-duplicates, which merged {len(unique) - count}"
        if merged := merged_groups(samples):
            how += f", such as {' + '.join(next(iter(merged.values()))[:3])}"
    return f"{len(samples)} images form {count} groups (dataset.group={rule}), by {how}."


def merged_groups(samples: Iterable[Sample]) -> dict[str, list[str]]:
    """The groups that near-duplicates have made of several, with the names of those."""
    members = defaultdict(set)
    for sample in samples:
        members[sample.group].add(sample.named_group)
    return {group: sorted(names) for group, names in members.items() if len(names) > 1}

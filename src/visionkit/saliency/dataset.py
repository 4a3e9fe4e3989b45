"""Folders of images, masks and perhaps depth maps, as one validated index."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visionkit.data.index import Index, Sample, label_files
from visionkit.data.lists import apply_found_lists
from visionkit.data.matching import Matcher, only
from visionkit.data.names import parts, place, role_of, roles_of, words
from visionkit.data.splits import settle_given
from visionkit.errors import FileError, VisionkitError
from visionkit.media.depth import known, read_depth, read_raw_depth
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, existing, named_files
from visionkit.media.masks import read_mask
from visionkit.media.pixels import resize, size_of
from visionkit.reports.datasets import show_data
from visionkit.saliency.protocol import apply_protocol, name_sets


class DepthFacts(NamedTuple):
    """A raw depth map's number type, range and share of holes, and whether the object's mean is above the rest's."""

    dtype: str
    low: float
    high: float
    holes: float
    object_high: bool | None


@dataclass
class SaliencySample(Sample):
    """`area` is the share of the mask that is salient."""

    mask_path: Path = Path()
    depth_path: Path | None = None
    area: float = 0.0
    depth_facts: DepthFacts | None = None

    def mask(self) -> np.ndarray:
        """(H, W) bool, at the mask file's own size."""
        return read_mask(self.mask_path, self.header)

    def depth(self, side: int | None = None) -> np.ndarray | None:
        """(H, W) float32 in 0..1, at the depth file's own size, or thinned for a network input of `side`."""
        return read_depth(self.depth_path, self.header, side) if self.depth_path else None


@dataclass(repr=False)
class SaliencyIndex(Index[SaliencySample]):
    """`wants_depth` is False when the user asked for colour alone."""

    wants_depth: bool = True

    @property
    def has_depth(self) -> bool:
        return any(sample.depth_path for sample in self.samples)

    def _repr_html_(self) -> str:
        from visionkit.saliency import task

        return show_data(self, task)


def recognise(names: Sequence[str]) -> bool:
    """Whether files of these relative paths look like a saliency set: with depth, or with masks named as those are."""
    pictures = [name for name in names if parts(name)[2] in PICTURE_SUFFIXES]
    folders = {parts(name)[0] for name in pictures}
    named = any("gt" in words(folder) or folder.lower().endswith(("test_masks", "train_masks")) for folder in folders)
    roles = set(map(role_of, pictures))
    return named or {"depth", "label"} <= roles


def read_dataset(
    root: str | Path,
    labels: str | Path | None = None,
    depth: bool = True,
    train_sets: Sequence[str] = (),
    test_sets: Sequence[str] = (),
) -> SaliencyIndex:
    """Read the images under `root`, their masks there or under `labels`, and their depth unless `depth` is False.

    `train_sets` and `test_sets` name the benchmark sets to take from the root, as in the paper's protocol.
    """
    index = SaliencyIndex(existing(root), wants_depth=depth)
    if not index.root.is_dir():
        raise VisionkitError(f"dataset.root must be a folder, but {root} is a file.")
    files = named_files(index.root)
    roles: dict[str | None, dict[str, Path]] = {"image": {}, "depth": {}, "label": {}, None: {}}
    for name, role in roles_of(name for name in files if parts(name)[2] in PICTURE_SUFFIXES).items():
        roles[role][name] = files[name]
    index.warn_of_unread(files)
    masks = roles["label"]
    if labels is not None:
        masks = {
            n: file for n, file in label_files(index.root, files, labels).items() if parts(n)[2] in PICTURE_SUFFIXES
        }
    images = _images(roles, masks)
    if not images:
        raise VisionkitError(f"No images were found under {root}. Expected folders such as RGB, depth and GT.")
    index.refuse_too_many(len(images))
    if depth and not roles["depth"]:
        for folder in sorted(
            {file.parent for name, file in roles[None].items() if name not in images and name not in masks}
        ):
            index.problems.warn(folder, "is not used. If it holds depth maps, name it 'depth'")
    index.samples = [SaliencySample(file, name, place(parts(name)[0]).split) for name, file in images.items()]
    apply_found_lists(index, files)
    if train_sets or test_sets:
        apply_protocol(index, train_sets, test_sets)
    with index.problems.collect():
        _pair(index, Matcher(images, loose=True), masks, roles["depth"] if depth else {})
    settle_given(index)
    if not test_sets:
        name_sets(index)
    index.scan(_inspect)
    return index


def _images(roles: dict[str | None, dict[str, Path]], masks: dict[str, Path]) -> dict[str, Path]:
    """Beside a folder that is named for images, one such as `edge` holds something else."""
    named = {place(parts(name)[0]).names for name in roles["image"] if place(parts(name)[0]).role == "image"}
    unnamed = {
        name: file
        for name, file in roles[None].items()
        if name not in masks and place(parts(name)[0]).names[:-1] not in named
    }
    return {name: file for name, file in sorted((roles["image"] | unnamed).items()) if parts(name)[2] in IMAGE_SUFFIXES}


def _pair(index: SaliencyIndex, matcher: Matcher, masks: dict[str, Path], depths: dict[str, Path]) -> None:
    samples, index.samples = index.samples, []
    mask_of, depth_of = matcher.pair(masks), matcher.pair(depths)
    for stray in mask_of.pop("", []) + depth_of.pop("", []):
        index.problems.warn(stray, "has no image of the same name")
    if not mask_of:
        reason = "no mask was found for any image. Expected a folder such as GT, or pass dataset.labels=DIR"
        raise FileError(index.root, reason)
    for sample in samples:
        with index.problems.collect():
            if sample.name not in mask_of:
                index.problems.warn(sample.path, "has no mask, so it is left out")
                continue
            sample.mask_path = only(mask_of[sample.name], "mask")
            if sample.name in depth_of:
                sample.depth_path = only(depth_of[sample.name], "depth map")
            elif depths:
                raise FileError(sample.path, "has no depth map of the same name. For colour alone: dataset.depth=false")
            index.samples.append(sample)
    index.notes.append(
        "Each image has a mask and a depth map." if depths else "There is no depth: colour alone is used."
    )


def _inspect(sample: SaliencySample) -> None:
    mask = sample.mask()
    sample.area = float(mask.mean())
    if sample.depth_path:
        raw = read_raw_depth(sample.depth_path, sample.header)
        valid, inside = known(raw), resize(mask.view(np.uint8), size_of(raw)) > 0
        salient, rest = raw[valid & inside], raw[valid & ~inside]
        high = bool(salient.mean() > rest.mean()) if salient.size and rest.size else None
        low_high = (float(raw[valid].min()), float(raw[valid].max())) if valid.any() else (0.0, 0.0)
        sample.depth_facts = DepthFacts(str(raw.dtype), *low_high, 1 - float(valid.mean()), high)

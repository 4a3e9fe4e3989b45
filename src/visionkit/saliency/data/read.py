"""Folders of images, masks and perhaps depth maps, as one validated index."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from visionkit.data.index import label_files
from visionkit.data.lists import apply_found_lists
from visionkit.data.matching import only
from visionkit.data.names import parts, place, words
from visionkit.data.splits import settle_given
from visionkit.errors import FileError, VisionkitError, require_choice
from visionkit.media.depth import AUTO, NEAR_BRIGHT, POLARITIES, known, read_raw_depth
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, existing, named_files
from visionkit.media.pixels import resize_image, size_of
from visionkit.saliency.data.pairing import Pairing
from visionkit.saliency.data.polarity import infer_polarity
from visionkit.saliency.data.protocol import apply_protocol, name_sets
from visionkit.saliency.data.samples import DepthFacts, SaliencyIndex, SaliencySample


def recognise(names: Sequence[str]) -> bool:
    """Whether files of these relative paths look like a saliency set: with depth, or with masks named as those are."""
    pictures = [name for name in names if parts(name)[2] in PICTURE_SUFFIXES]
    folders = {parts(name)[0] for name in pictures}
    named = any("gt" in words(folder) or folder.lower().endswith(("test_masks", "train_masks")) for folder in folders)
    roles = set(map(Pairing(pictures).role, pictures))
    return named or {"depth", "label"} <= roles


def read_dataset(
    root: str | Path,
    labels: str | Path | None = None,
    depth: bool = True,
    train_sets: Sequence[str] = (),
    test_sets: Sequence[str] = (),
    depth_polarity: str = AUTO,
) -> SaliencyIndex:
    """Read the images under `root`, their masks there or under `labels`, and their depth unless `depth` is False.

    `train_sets` and `test_sets` name the benchmark sets to take from the root, as in the paper's protocol.
    `depth_polarity` is "near_bright" or "near_dark". "auto" infers it for 8-bit maps, and takes others as distance.
    """
    require_choice("depth_polarity", depth_polarity, POLARITIES)
    index = SaliencyIndex(existing(root), wants_depth=depth, depth_polarity=depth_polarity)
    if not index.root.is_dir():
        raise VisionkitError(f"dataset.root must be a folder, but {root} is a file.")
    files = named_files(index.root)
    roles: dict[str | None, dict[str, Path]] = {"image": {}, "depth": {}, "label": {}, None: {}}
    pictures = [name for name in files if parts(name)[2] in PICTURE_SUFFIXES]
    pairing = Pairing(pictures)
    for name, role in pairing.roles(pictures).items():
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
        _pair(index, pairing, list(images), masks, roles["depth"] if depth else {})
    settle_given(index)
    if not test_sets:
        name_sets(index)
    index.scan(partial(_inspect, polarity=depth_polarity))
    _note_polarity(index)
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


def _pair(
    index: SaliencyIndex, pairing: Pairing, images: list[str], masks: dict[str, Path], depths: dict[str, Path]
) -> None:
    samples, index.samples = index.samples, []
    mask_of, (depth_of, by_time) = pairing.by_name(images, masks), pairing.depth(images, depths)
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
            elif by_time:  # cameras drop frames, and their two streams start and stop apart
                index.problems.warn(sample.path, "has no depth map that is close in time, so it is left out")
                continue
            elif depths:
                raise FileError(sample.path, "has no depth map of the same name. For colour alone: dataset.depth=false")
            index.samples.append(sample)
    depth_note = "Each image has a mask and a depth map" + (", the nearest in time." if by_time else ".")
    index.notes.append(depth_note if depths else "There is no depth: colour alone is used.")


def _inspect(sample: SaliencySample, polarity: str) -> None:
    mask = sample.mask()
    sample.area = float(mask.mean())
    if sample.depth_path:
        raw = read_raw_depth(sample.depth_path, sample.header)
        if polarity == AUTO:
            polarity = infer_polarity(raw, sample.depth_path)
        valid, inside = known(raw), resize_image(mask.view(np.uint8), size_of(raw)) > 0
        salient, rest = raw[valid & inside], raw[valid & ~inside]
        nearer = bool(salient.mean() > rest.mean()) == (polarity == NEAR_BRIGHT) if salient.size and rest.size else None
        low_high = (float(raw[valid].min()), float(raw[valid].max())) if valid.any() else (0.0, 0.0)
        sample.depth_facts = DepthFacts(str(raw.dtype), *low_high, 1 - float(valid.mean()), polarity, nearer)


def _note_polarity(index: SaliencyIndex) -> None:
    facts = [sample.depth_facts for sample in index.samples if sample.depth_facts]
    bright = [fact.polarity == NEAR_BRIGHT for fact in facts if fact.dtype == "uint8"]
    if bright and index.depth_polarity == AUTO:
        found = "bright" if all(bright) else f"bright in {sum(bright)} and otherwise dark" if any(bright) else "dark"
        advice = "If not, set dataset.depth_polarity to near_bright or near_dark."
        index.notes.append(f"In the {len(bright)} 8-bit depth maps, near seems to be {found}. {advice}")

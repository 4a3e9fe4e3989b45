"""Saliency maps in folders: scoring them, ours or another method's, and saving them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from posixpath import commonpath

from visionkit.data.index import Index
from visionkit.data.matching import Matcher, only
from visionkit.data.names import parts, place, role_of, strip_role
from visionkit.data.saved_split import find_images
from visionkit.data.sets import folder_title, set_folder, set_key
from visionkit.data.splits import group_given
from visionkit.errors import VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, find_pictures, named_files
from visionkit.media.images import read_header, write_image
from visionkit.runtime.destination import output_stems
from visionkit.runtime.scorer import Scores
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.evaluation.scoring import SaliencyScorer, SavedMap
from visionkit.saliency.prediction.pipeline import SaliencyResult

Files = dict[str, Path]  # by relative path


def score_files(
    predictions: Path,
    labels: Path,
    split: str | None = None,
    group: str = "auto",
    images: Collection[str] | None = None,
    threshold: float | None = None,
) -> tuple[str, dict[str, Scores]]:
    """Score a folder of maps against the masks under `labels`, or against those of the `images` of these names.

    In a set or split that has maps, each mask needs one.
    """
    if threshold is not None:
        raise VisionkitError("Saliency maps are scored at every threshold, so threshold= does not apply.")
    masks, companions = _read_labels(labels)
    # A folder of masks alone has no animals or scenes to tell apart: its subfolders are sets.
    bare = not companions and not any(map(role_of, masks))
    sets = {name: set_folder(name) or (parts(name)[0].split("/")[0] if bare else "") for name in masks}
    if split:
        masks = {name: path for name, path in masks.items() if _split(name) == split}
    matcher = Matcher(masks, loose=True)
    found = matcher.pair(_read_maps(predictions, labels, masks))
    touched = {(_split(name), sets[name]) for name in found if name}
    if not touched:
        raise VisionkitError(f"No map in {predictions} is named like a mask in {labels}.")
    wanted = masks if images is None else find_images(matcher, images, labels)
    masks = {name: path for name, path in masks.items() if name in wanted and (_split(name), sets[name]) in touched}
    if not masks:
        raise VisionkitError(f"{predictions} has no map for any of the chosen images.")
    if missing := [name for name in masks if name not in found]:
        raise VisionkitError(f"{len(missing)} of the {len(masks)} masks have no map, such as {', '.join(missing[:3])}.")

    index = _index(labels, masks, companions, matcher)
    several, mask_names = len({sets[name] for name in masks}) > 1, {path: name for name, path in masks.items()}
    for sample in index.samples:
        sample.split, sample.subset = "test", sets[mask_names[sample.mask_path]] or ("test" if several else "")
    group_given(index, group)
    scorers: dict[str, SaliencyScorer] = defaultdict(SaliencyScorer)
    for sample in index.samples:
        saved = SavedMap(only(found[mask_names[sample.mask_path]], "map"))
        scorers[sample.subset if several else ""].add(sample, saved)
    splits = "+".join(sorted({_split(name) or "test" for name in masks}))
    return splits, {subset: scorer.finish() for subset, scorer in scorers.items()}


def find_methods(predictions: Path, labels: Path) -> dict[str, Path]:
    """The methods of a METHOD/SET/ tree by name. One method's folder gives none."""
    if not predictions.is_dir() or (predictions / "maps").is_dir():
        return {}
    known = _folder_names(labels, _read_labels(labels)[0])
    folders = [path for path in sorted(predictions.iterdir()) if path.is_dir() and set_key(path.name)]
    if any(set_key(path.name) in known for path in folders):
        return {}
    maps = {path: _pictures(path) for path in folders if not path.name.startswith((".", "__MACOSX"))}
    maps = {path: own for path, own in maps.items() if own and not labels.resolve().is_relative_to(path.resolve())}
    stems = Counter(stem for own in maps.values() for stem in {strip_role(parts(name)[1])[0] for name in own})
    has_sets = any(set_key(folder) in known for own in maps.values() for name in own for folder in name.split("/")[:-1])
    return {path.name: path for path in maps} if has_sets or max(stems.values(), default=0) > 1 else {}


@contextmanager
def saving(
    folder: Path, sets: Mapping[str, Sequence[SaliencySample]]
) -> Iterator[Callable[[SaliencySample, SaliencyResult], None]]:
    """Gives a function that writes a result as maps/SET/NAME.png."""
    paths = {
        name: path
        for title, own in sets.items()
        for name, path in map_paths(folder, title, [s.name for s in own]).items()
    }
    yield lambda sample, result: write_image(paths[sample.name], result.levels)


def map_paths(folder: Path, title: str, names: Sequence[str]) -> dict[str, Path]:
    """Where each image's map is saved. It keeps those of its folders that part it from the set's other images."""
    short = {name: name.rpartition("/")[2] for name in names}
    if len(set(short.values())) < len(short):
        shared = len(Path(commonpath(names)).parts)
        short = {name: "/".join(name.split("/")[shared:]) for name in names}
    stems = output_stems(short.values())
    return {name: folder / "maps" / title / f"{stems[own]}.png" for name, own in short.items()}


def _split(name: str) -> str | None:
    return place(parts(name)[0]).split


def _pictures(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> Files:
    return {name: path for name, path in named_files(folder).items() if parts(name)[2] in suffixes}


def _read_labels(labels: Path) -> tuple[Files, Files]:
    """The masks, and the images and depth maps that lie among them or in the folders beside theirs."""
    pictures = find_pictures(labels, PICTURE_SUFFIXES)
    if masks := {name: path for name, path in pictures.items() if role_of(name) == "label"}:
        return masks, {name: path for name, path in pictures.items() if name not in masks}
    beside = labels.absolute().parent.iterdir() if labels.is_dir() and place(labels.absolute().name).role else ()
    folders = [path for path in sorted(beside) if path.is_dir() and place(path.name).role in ("image", "depth")]
    return pictures, {
        f"{own.name}/{name}": path for own in folders for name, path in _pictures(own, PICTURE_SUFFIXES).items()
    }


def _folder_names(labels: Path, masks: Files) -> dict[str, str]:
    """The labels' own spelling of each set or scene, by its `set_key`."""
    folders = {folder for name in masks for folder in name.split("/")[:-1]}
    return {key: name for name in (folder_title(labels), *sorted(folders)) if (key := set_key(name))}


def _read_maps(predictions: Path, labels: Path, masks: Files) -> Files:
    """The maps, under names that their masks will match. Those of sets that the labels lack are passed over."""
    folder = predictions / "maps" if (predictions / "maps").is_dir() else predictions
    known, maps, placed = _folder_names(labels, masks), {}, {}
    above = [known[key] for name in predictions.absolute().parts[-2:] if (key := set_key(name)) in known]
    for name, path in find_pictures(folder).items():
        within, stem, suffix = parts(name)
        file = stem + ("" if parts(stem)[2] in IMAGE_SUFFIXES else suffix)  # `predict` may write 1.jpg.png
        folders = within.split("/")
        if any(set_key(own) in known for own in folders):
            placed["/".join([*(_respelled(own, known) for own in folders), file])] = path
        maps["/".join([*above, within, file])] = path
    return placed or maps


def _respelled(folder: str, known: Mapping[str, str]) -> str:
    spelling = known.get(set_key(folder), folder)
    return folder if place(spelling).names == place(folder).names else spelling


def _index(labels: Path, masks: Files, companions: Files, matcher: Matcher) -> Index[SaliencySample]:
    """A sample for each mask, named after its image if that is at hand."""
    images, depths = (
        matcher.pair({name: path for name, path in companions.items() if role_of(name) == role})
        for role in ("image", "depth")
    )
    names, index = {path: name for name, path in companions.items()}, Index[SaliencySample](labels)
    for name, mask in masks.items():
        image, depth = images.get(name, [mask])[0], depths.get(name, [None])[0]
        index.samples.append(SaliencySample(image, names.get(image, name), mask_path=mask, depth_path=depth))
    if images.keys() >= masks.keys():
        index.scan()
        index.problems.refuse_errors()
    else:
        for sample in index.samples:
            sample.header = read_header(sample.path)
    return index

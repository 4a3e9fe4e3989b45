"""Pairing labels, masks and depth maps with their images: by name, never by order."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from visionkit.data.names import parts, place, plain_name, roles_of, strip_role
from visionkit.errors import FileError
from visionkit.media.files import IMAGE_SUFFIXES, canonical


class Matcher:
    """Finds which of some images, given as relative paths, another file speaks of.

    `loose` also lets stems differ by a word such as `_depth` or `_mask`.

    >>> matcher = Matcher(["images/train/1.jpg", "images/val/1.jpg"])
    >>> matcher.find("labels/val/1.txt", Path("1.txt"))
    'images/val/1.jpg'
    """

    def __init__(self, images: Iterable[str], loose: bool = False) -> None:
        self._loose = loose
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_place: dict[tuple[object, ...], list[str]] = defaultdict(list)
        self.folder_names: set[str] = set()
        self._encoded: dict[str, str] = {}  # the stems of images that were saved under a URL's name, by the plain stem
        for image in images:
            folder, stem, _ = parts(image)
            split, _, names = place(folder)
            key = self._key(stem)
            if "%" in stem:
                self._encoded[self._key(unquote(stem))] = key
            self._by_stem[key].append(image)
            self._by_place[key, split, names].append(image)
            self.folder_names.update(names)

    def _key(self, stem: str) -> str:
        return strip_role(stem)[0] if self._loose else canonical(stem)

    def candidates(self, name: str) -> list[str]:
        """The images whose stem and folders fit `name`, as it is written or else as a URL."""
        for respell in (str, unquote, plain_name):
            folder, stem, _ = parts(respell(name))
            if (key := self._key(stem)) in self._by_stem or (key := self._encoded.get(key, "")):
                break
        else:
            return []
        split, _, names = place(folder)
        if "%" in folder and not self.folder_names.issuperset(names):
            split, _, names = place(unquote(folder))
        found = self._by_place.get((key, split, names))
        if not found:  # Folders that no image lies in say nothing, as in a path from another machine.
            telling = self.folder_names.intersection(names)
            places = {image: place(parts(image)[0]) for image in self._by_stem.get(key, ())}
            found = [
                image
                for image, at in places.items()
                if telling.issubset(at.names) and (at.split == split or None in (at.split, split))
            ]
            found = [image for image in found if places[image].split == split] or found
        return found if len(found) < 2 else [image for image in found if parts(image)[1] == stem] or found

    def find(self, name: str, source: Path, line: int | None = None) -> str | None:
        """The image that `name` stands for, if any. When several fit equally well, `source` is blamed."""
        found = self.candidates(name)
        if (
            len(found) > 1
            and len({parts(image)[:2] for image in found}) == 1
            and (suffix := parts(name)[2]) in IMAGE_SUFFIXES
        ):
            found = [image for image in found if parts(image)[2] == suffix] or found
        if len(found) > 1:
            found = [image for image in found if f"/{name}".endswith(f"/{image}")] or found
        if len(found) > 1:
            in_splits = len({place(parts(image)[0]).split for image in found}) > 1
            advice = "Say which split is meant" if in_splits else "Give those different names"
            raise FileError(source, f"could mean {found[0]} or {found[1]}. {advice}", line)
        return found[0] if found else None

    def pair(self, files: dict[str, Path], shared: bool = False) -> dict[str, list[Path]]:
        """The files, given by relative path, that belong to each image. Those of no image are under "".

        If `shared`, one file may serve images that differ only in their extension.
        """
        pairs = defaultdict(list)
        for name, file in files.items():
            found = self.candidates(name)
            if not (shared and len({parts(image)[:2] for image in found}) == 1):
                found = [self.find(name, file) or ""]
            for image in found:
                pairs[image].append(file)
        return dict(pairs)


def without_companions(pictures: dict[str, Path]) -> dict[str, Path]:
    """The pictures less the masks and depth maps of others among them. `man_with_mask.jpg` alone is an image."""
    suspects = {name for name, role in roles_of(pictures).items() if role in ("depth", "label")}
    if not suspects:
        return pictures
    images = Matcher((name for name in pictures if name not in suspects), loose=True)
    return {name: path for name, path in pictures.items() if not (name in suspects and images.candidates(name))}


def only(files: list[Path], what: str) -> Path:
    """The one file of a kind that an image may have."""
    if len(files) > 1:
        raise FileError(files[1], f"is a second {what} for one image, beside {files[0]}. Keep one")
    return files[0]

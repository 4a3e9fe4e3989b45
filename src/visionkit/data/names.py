"""What the names of folders and files say: the split, and whether they hold images, depth or labels."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from visionkit.media.files import canonical

SPLITS = ("train", "val", "test")
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation|val)?(?:set|data|dataset)?")
_ROLES = {
    "image": "rgb image images img imgs jpegimages color colour ori",
    "depth": "depth depths dep depthmap depthmaps disparity",
    "label": "gt gts mask masks groundtruth truth label labels annotation annotations seg segmentation",
}
ROLES = {word: role for role, words in _ROLES.items() for word in words.split()}
_FILLERS = {"data", "dataset", "datasets", "set", "ground", "jpeg", "obj", "rgbd", "for"}
_OUTLINES = {"edge", "edges", "contour", "contours", "boundary"}
_SHORT_SPLITS = {"tr": "train", "te": "test"}  # DUTS-TR
_WORD = "|".join(ROLES)
_ROLE_SUFFIX = re.compile(rf"(.+)[ _.-]({_WORD})(?:[ _-]\d\d?)?")
_ROLE_PREFIX = re.compile(rf"({_WORD})[ _.-]?([\d(].*)")
_URL_QUERY = re.compile(r"\?d=|\?[^/]*$")  # Label Studio serves local files as ?d=PATH
_UPLOAD_ID = re.compile(r"(?<![^/\\])[0-9a-f]{8}(?:-|__)(?=[^/\\]+$)")


def words(name: str) -> list[str]:
    """
    >>> words("TestDataset_NJU2K"), words("train2017")
    (['test', 'dataset', 'nju2k'], ['train', '2017'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{3})(?=\d{4})", " ", name)
    return re.findall(r"[^\W_]+", canonical(spaced))


class Place(NamedTuple):
    """What a folder path says. `names` are the parts that tell one set, animal or scene from another."""

    split: str | None
    role: str | None
    names: tuple[str, ...]


@lru_cache(maxsize=4096)
def place(folder: str) -> Place:
    """Read a relative folder path. The deepest word wins, but `val/test_images` is in the val split.

    >>> place("TestDataset/NLPR/test_depth")
    Place(split='test', role='depth', names=('nlpr',))
    """
    split = weak_split = role = None
    names = []
    for part in folder.split("/"):
        own = words(part)
        if len(own) > 1:
            own[-1] = _SHORT_SPLITS.get(own[-1], own[-1])
        splits = [match[1] for word in own if (match := _SPLIT.fullmatch(word))]
        roles = [ROLES[word] for word in own if word in ROLES]
        rest = [word for word in own if not (word in ROLES or word in _FILLERS or _SPLIT.fullmatch(word))]
        if roles and rest and (role or _OUTLINES.intersection(rest)):  # images/with_mask, GT_edge
            roles, rest = [], own
        role = roles[-1] if roles else role
        if splits and roles:
            weak_split = splits[0]
        elif splits:
            split = "val" if own == ["test", "in", "train"] else splits[0]
        if rest:
            names.append("_".join(rest))
    return Place(split or weak_split, role, tuple(names))


def parts(name: str) -> tuple[str, str, str]:
    """A relative path from any system → its folder, stem and suffix.

    >>> parts("images\\\\val\\\\sow.12.BMP")
    ('images/val', 'sow.12', '.bmp')
    """
    folder, _, file = name.replace("\\", "/").rpartition("/")
    stem, dot, suffix = file.rpartition(".")
    return (folder, stem, f".{suffix.lower()}") if dot else (folder, file, "")


def plain_name(name: str) -> str:
    """A file's name as it was before a web tool made a URL of it, and put an upload's id in front.

    >>> plain_name("/data/upload/1/0a1b2c3d-sow%201.jpg?expires=9"), plain_name("/data/local-files/?d=a%2F1.jpg")
    ('/data/upload/1/sow 1.jpg', '/data/local-files/a/1.jpg')
    """
    return _UPLOAD_ID.sub("", unquote(_URL_QUERY.sub("", name)))


def strip_role(stem: str) -> tuple[str, str | None]:
    """A stem without a word that only says what the file holds, and that role.

    >>> strip_role("10_01-05-11_Depth"), strip_role("rgb_004")
    (('10_01-05-11', 'depth'), ('004', 'image'))
    """
    stem = canonical(stem)
    if match := _ROLE_SUFFIX.fullmatch(stem):
        return match[1], ROLES[match[2]]
    if match := _ROLE_PREFIX.fullmatch(stem):
        return match[2], ROLES[match[1]]
    return stem, None


def role_of(name: str) -> str | None:
    """Whether a picture is an "image", "depth" or a "label", if its stem or folder says so."""
    folder, stem, _ = parts(name)
    by_stem, by_folder = strip_role(stem)[1], place(folder).role
    return by_folder if by_folder in ("depth", "label") and by_stem == "image" else by_stem or by_folder


def roles_of(names: Iterable[str]) -> dict[str, str | None]:
    """Each picture's role. In `segmentation/scans` and `segmentation/masks`, the outer folder says nothing."""
    roles = {name: role_of(name) for name in names}
    if {"image", None}.isdisjoint(roles.values()):
        return {name: role_of("/".join(name.split("/")[-2:])) for name in roles}
    return roles

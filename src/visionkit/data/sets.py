"""Test sets: which one a file lies in, and what to call it."""

from collections.abc import Sequence
from pathlib import Path

from visionkit.data.index import Sample
from visionkit.data.names import parts, place

ALIASES = {
    "njud": "nju2k",
    "nju2000": "nju2k",
    "njuds2000": "nju2k",
    "stereo": "stere",
    "stere1000": "stere",
    "stereo1000": "stere",
    "ssb": "stere",
    "ssd100": "ssd",
    "ssd80": "ssd",
    "rgbd135": "des",
}
# Folders of these names are sets wherever they stand, also below GT, where others are scenes.
_BENCHMARKS = {*ALIASES.values(), "nlpr", "lfsd", "sip", "dut", "duts", "dut_omron", "ecssd", "hku_is", "pascal_s"}


def set_key(name: str) -> str:
    """A set's name as it is compared.

    >>> set_key("NJUD_test"), set_key("nju2k")
    ('nju2k', 'nju2k')
    """
    key = "/".join(place(name).names)
    return ALIASES.get(key, key)


def set_folder(name: str) -> str:
    """The folders that name the set of an image or mask.

    >>> set_folder("TestDataset/SIP/GT/scene1/4.png"), set_folder("GT/NLPR/4.png"), set_folder("GT/scene1/4.png")
    ('SIP', 'NLPR', '')
    """
    folders = parts(name)[0].split("/")
    benchmark = next((folder for folder in folders if set_key(folder) in _BENCHMARKS), "")
    while folders and place(folders.pop()).role is None:
        pass
    return "/".join(folder for folder in folders if place(folder).names) or benchmark


def set_title(samples: Sequence[Sample], root: str | Path | Sequence[str | Path]) -> str:
    """What a table calls the set of these samples, which lie under `root`."""
    folders = {sample.subset or set_folder(sample.name) for sample in samples}
    if len(folders) == 1 and (title := folders.pop()):
        return title
    return " + ".join(map(folder_title, [root] if isinstance(root, str | Path) else root))


def folder_title(path: str | Path) -> str:
    """The innermost folder of a path that says more than a split or a role.

    >>> folder_title("/data/NLPR/test/GT")
    'NLPR'
    """
    path = Path(path).absolute()
    folders = (path.parent if path.is_file() else path).parts[1:]
    return next((folder for folder in reversed(folders) if place(folder).names), "test")

"""Which end of an 8-bit depth map is near. Its file does not say, so the maps of its folder decide together."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from visionkit.data.names import role_of
from visionkit.errors import VisionkitError
from visionkit.media.depth import AUTO, NEAR_BRIGHT, NEAR_DARK, near_bright_odds, own_polarity, read_raw_depth
from visionkit.saliency.data.pairing import role_last

VOTERS = 48
AGREEMENT = 0.5  # the least net fraction of the evidence. Below it the folder is mixed, and each map speaks for itself


def kind_of(dtype: np.dtype | str) -> str:
    """The two kinds of map, whose polarities have nothing to do with each other."""
    return "8-bit" if np.dtype(dtype) == np.uint8 else "raw"


def infer_polarity(raw: np.ndarray, source: object, in_folder: bool = False) -> str:
    """The polarity of a map that was read from `source`.

    A file follows its folder if it is named as depth, or is known to lie `in_folder` of depth maps.
    """
    if raw.dtype == np.uint8 and isinstance(source, str | Path):
        path = Path(source).absolute()
        if (in_folder or _role(path) == "depth") and (shared := _folder_polarity(path)) != AUTO:
            return shared
    return own_polarity(raw)


def _role(path: Path) -> str | None:
    return role_of(role_last("/".join(path.parts[-3:])))


def _folder_polarity(path: Path) -> str:
    voters = _voters(path.parent, path.suffix, _role(path), _version(path.parent))
    odds = np.array([_odds(voter, _version(voter)) for voter in voters])
    if abs(odds.sum()) <= AGREEMENT * np.abs(odds).sum():
        return AUTO
    return NEAR_BRIGHT if odds.sum() > 0 else NEAR_DARK


def _version(path: Path) -> tuple[int, ...]:
    """A part of the caches' keys, so that a changed file or folder is read again."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


@lru_cache(maxsize=256)
def _voters(folder: Path, suffix: str, role: str | None, _: object) -> list[Path]:
    files = (folder / name for name in sorted(os.listdir(folder)) if not name.startswith("."))  # noqa: PTH208
    alike = [file for file in files if file.suffix == suffix and _role(file) == role]
    return alike[:: len(alike) // VOTERS + 1]


@lru_cache(maxsize=256 * VOTERS)
def _odds(path: Path, _: object) -> float:
    try:
        raw = read_raw_depth(path)
    except VisionkitError:  # it is reported when its own turn comes
        return 0.0
    return near_bright_odds(raw) if raw.dtype == np.uint8 else 0.0

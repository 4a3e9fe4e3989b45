"""Colour and depth as cameras record them: paired by name, by nearest timestamp, or frame by frame for a video."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from visionkit.data.matching import Matcher, without_companions
from visionkit.data.names import ROLES, parts, place, role_of, roles_of, strip_role
from visionkit.errors import FileError
from visionkit.media.clips import read_clip

_INFIX = re.compile(rf"(.*)[ _.-]({'|'.join(ROLES)})[ _.-]?(\d[\d._-]*)", re.IGNORECASE)
_TIMESTAMP = re.compile(r"(.*?)(\d+\.\d{3,}|\d{10,})")
_EPOCH_DIGITS = 10  # of Unix time in seconds. With more, it is in milliseconds or a finer unit
TOLERANCE = (0.02, 0.1)  # the least and most seconds by which colour and depth may differ


class Pairing:
    """The roles and partners of some pictures, given by relative path.

    Where the colour files are named like rec_Color_7, every name is read with its role last, as rec_7_Color.

    >>> pairing = Pairing(["rec_Color_107.png", "rec_Depth_107.png"])
    >>> pairing.roles(["rec_Color_107.png", "rec_Depth_107.png"])
    {'rec_Color_107.png': 'image', 'rec_Depth_107.png': 'depth'}
    """

    def __init__(self, names: Iterable[str]) -> None:
        matches = (_INFIX.fullmatch(parts(name)[1]) for name in names)
        self._infixed = any(match and ROLES[match[2].casefold()] == "image" for match in matches)

    def _alias(self, name: str) -> str:
        return role_last(name) if self._infixed else name

    def role(self, name: str) -> str | None:
        return role_of(self._alias(name))

    def roles(self, names: Collection[str]) -> dict[str, str | None]:
        roles = roles_of(map(self._alias, names))
        return {name: roles[self._alias(name)] for name in names}

    def images(self, pictures: dict[str, Path]) -> dict[str, Path]:
        """The pictures less the masks and depth maps of others among them."""
        kept = without_companions({self._alias(name): path for name, path in pictures.items()})
        roles = roles_of(kept)
        timed = [name for name in kept if _timestamp(name)]
        if any(roles[name] != "depth" for name in timed):
            kept = {name: path for name, path in kept.items() if roles[name] != "depth" or not _timestamp(name)}
        return {name: path for name, path in pictures.items() if self._alias(name) in kept}

    def by_name(self, images: Iterable[str], files: dict[str, Path], shared: bool = False) -> dict[str, list[Path]]:
        """As `Matcher.pair`: each image's files, and under "" those of no image."""
        names = {self._alias(name): name for name in images}
        found = Matcher(names, loose=True).pair({self._alias(name): path for name, path in files.items()}, shared)
        return {names.get(alias, ""): own for alias, own in found.items()}

    def depth(
        self, images: Collection[str], maps: dict[str, Path], shared: bool = False
    ) -> tuple[dict[str, list[Path]], bool]:
        """Each image's depth maps, and whether they were paired by time, as they are if that serves more images."""
        named, timed = self.by_name(images, maps, shared), self._by_time(images, maps)
        by_time = len(timed) > len(named.keys() - {""})
        return timed if by_time else named, by_time

    def _by_time(self, images: Iterable[str], maps: dict[str, Path]) -> dict[str, list[Path]]:
        recordings = defaultdict(list)
        for name, path in maps.items():
            if stamp := _timestamp(self._alias(name)):
                recordings[stamp[0]].append((stamp[1], path))
        wanted = defaultdict(list)
        for name in images:
            if (stamp := _timestamp(self._alias(name))) and stamp[0] in recordings:
                wanted[stamp[0]].append((stamp[1], name))
        pairs = {}
        for recording, own in wanted.items():
            stamps, paths = zip(*sorted(recordings[recording]), strict=True)
            times = np.array(stamps)
            tolerance, midpoints = _tolerance(times), (times[1:] + times[:-1]) / 2
            for time, name in own:
                nearest = int(np.searchsorted(midpoints, time))
                if abs(times[nearest] - time) <= tolerance:
                    pairs[name] = [paths[nearest]]
        return pairs


def role_last(name: str) -> str:
    """
    >>> role_last("a/rec_Depth_7.png")
    'a/rec_7_Depth.png'
    """
    folder, stem, suffix = parts(name)
    match = _INFIX.fullmatch(stem)
    return f"{folder}/{match[1]}_{match[3]}_{match[2]}{suffix}".removeprefix("/") if match else name


def _timestamp(name: str) -> tuple[tuple[str, ...], float] | None:
    """A file's recording and its time, in seconds if that is Unix time. A plain frame number is no timestamp."""
    folder, stem, _ = parts(name)
    if not (match := _TIMESTAMP.fullmatch(strip_role(stem)[0])) or re.fullmatch(r"0\d+", match[2]):
        return None
    excess = len(match[2].partition(".")[0].lstrip("0")) - _EPOCH_DIGITS
    return (*place(folder).names, match[1]), float(match[2]) / 10 ** max(excess, 0)


def _tolerance(times: np.ndarray) -> float:
    """A little over half the time between frames, so that a dropped frame is not replaced by a distant one."""
    half = 0.6 * float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    in_seconds = times[0] >= 10 ** (_EPOCH_DIGITS - 1)
    return max(min(half, TOLERANCE[1]) if in_seconds else half, TOLERANCE[0])


def video_depth(name: str, video: Path, pictures: dict[str, Path], alone: bool) -> list[Path | None]:
    """A depth map for each frame of a video, from the folder that is named like it, or if it is `alone` from any one.

    The maps go in the order of the numbers in their names. If those skip some, the skipped frames get None.
    """
    folder, stem, _ = parts(name)
    wanted = set(place(f"{folder}/{stem}").names)
    own = {key: path for key, path in pictures.items() if set(place(parts(key)[0]).names) == wanted}
    own = own or (pictures if alone else {})
    paths = [path for key, path in own.items() if role_of(role_last(key)) == "depth"] or list(own.values())
    if len({path.parent for path in paths}) != 1:
        raise FileError(video, f"needs one folder of depth frames, such as {stem}/, under depth=. Or say depth=none")
    paths.sort(key=_numbers)
    length = _count_frames(video)
    if len(paths) == length:
        return list(paths)
    numbered = {numbers[-1]: path for path in paths if (numbers := _numbers(path))}
    if len(numbered) == len(paths) and max(numbered) - min(numbered) + 1 == length:
        return [numbered.get(min(numbered) + frame) for frame in range(length)]
    raise FileError(video, f"has {length} frames, but {paths[0].parent} has {len(paths)} depth maps. Or say depth=none")


def _numbers(path: Path) -> list[float]:
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", path.stem)]


def _count_frames(video: Path) -> int:
    frames = read_clip(video)
    return next(frames)[0].length or 1 + sum(1 for _ in frames)

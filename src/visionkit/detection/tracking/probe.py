"""Where the probe is in its sweep, from the tissue alone.

Each frame is matched with a keyframe, so a probe at rest does not drift, and one that goes back takes up the
coordinates that it had before.
"""

import cmath
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from visionkit.detection.tracking.registration import Match, Overlay, View, detail_of, texture_of

KEYFRAMES = 256  # at most, of 12 kB each
SEARCHED = 8  # keyframes tried when the current one stops fitting
LOST, SAME = 0.15, 0.5  # likenesses: below the first a match means nothing, and from the second it is the same tissue
FAINTEST = 0.3  # what suffices for that with a keyframe that was never matched better
UPRIGHT = 0.2  # how fast an angle that rests on poor matches returns to 0, since a probe stays on the skin
FADED, MOVED = 0.75, 0.15  # a keyframe stops fitting at this fraction of its best likeness, or of the picture's side
SURE, SURPRISE = 0.8, 25  # the likeness that a match needs when it is so many small pixels from where it was expected
_LEVELS = 32  # per unit of a stored texture


class Pose(NamedTuple):
    """A point p, as x + iy from the frame's centre, lies at `position` + exp(i `angle`) p in the sweep.

    `depth` stands for movement through the plane. It grows as the tissue in view is replaced, by up to 1 each time.
    """

    position: complex = 0j
    angle: float = 0.0
    depth: float = 0.0

    def to_sweep(self, points: Any) -> Any:
        return self.position + cmath.exp(1j * self.angle) * points

    def to_frame(self, points: Any) -> Any:
        return (points - self.position) * cmath.exp(-1j * self.angle)


@dataclass(eq=False)
class _Keyframe:
    """`used` and `tried` are the frames that last matched it and looked at it. `best` is its highest likeness."""

    stored: np.ndarray
    pose: Pose
    used: int
    tried: int = 0
    best: float = 0.0

    @property
    def texture(self) -> np.ndarray:
        return self.stored * np.float32(1 / _LEVELS)

    def fits(self, match: Match) -> bool:
        height, width = self.stored.shape
        moved = max(abs(match.shift.real) / width, abs(match.shift.imag) / height)
        return match.likeness >= FADED * self.best and moved <= MOVED

    def place(self, match: Match, depth: float = 0) -> Pose:
        position = self.pose.position + cmath.exp(1j * self.pose.angle) * match.shift
        return Pose(position, self.pose.angle + match.angle, self.pose.depth + depth)


class Probe:
    """Give `locate` the frames of one clip in order. All have one size."""

    _current: _Keyframe
    _overlay: Overlay

    def __init__(self) -> None:
        self._keyframes: list[_Keyframe] = []
        self._pose, self._velocity, self._frame = Pose(), 0j, 0
        self._likeness = 0.0  # of the latest match
        self._uncorrected: Pose | None = None

    def locate(self, image: np.ndarray) -> tuple[Pose, Pose]:
        """The pose of an RGB frame, in its pixels: as followed from the frame before, and as corrected if the probe is
        back at a known place."""
        detail = detail_of(image)
        texture = texture_of(detail)
        self._frame += 1
        self._uncorrected = None
        if not self._keyframes:
            self._overlay = Overlay(detail)
            self._keep(texture)
        elif float(np.abs(texture).mean()) > 0.02:  # a blank frame says nothing
            self._follow(View(texture, self._overlay.weights(detail)), detail)
        across, down = image.shape[1] / detail.shape[1], image.shape[0] / detail.shape[0]
        followed, corrected = (
            pose._replace(position=complex(pose.position.real * across, pose.position.imag * down))
            for pose in (self._uncorrected or self._pose, self._pose)
        )
        return followed, corrected

    def _follow(self, view: View, detail: np.ndarray) -> None:
        key, before = self._current, self._pose
        self._pose = before._replace(position=before.position + self._velocity)
        match = self._match_current(view)
        self._likeness = match.likeness
        if followed := self._believable(key, match, LOST):
            key.best, key.used = max(key.best, match.likeness), self._frame
            self._pose = key.place(match, 1 - match.likeness / key.best)
            self._velocity = 0.7 * (self._pose.position - before.position) + 0.3 * self._velocity
            if key.fits(match):
                return
        else:
            self._pose, self._velocity = self._pose._replace(depth=before.depth + 0.25), 0.8 * self._velocity
        if others := self._nearby(view, lost=not followed):
            old, again = self._search(view, others, doubt=12, elsewhere=0.5)
            if self._believable(old, again, min(max(FADED * old.best, FAINTEST), SAME)):
                self._uncorrected, self._pose = self._pose, old.place(again)
                if old.fits(again):
                    self._current = old
                    return
        self._pose = self._pose._replace(angle=self._pose.angle * (1 - UPRIGHT * (1 - self._likeness) ** 2))
        self._overlay.learn(detail)
        self._keep(view.texture)

    def _match_current(self, view: View) -> Match:
        """The cheapest that works: where the probe should be, then near there, then anywhere, after a jerk."""
        key, pose = self._current, self._pose
        if self._likeness >= SURE:
            match = view.refine(key.texture, key.pose.to_frame(pose.position), pose.angle - key.pose.angle)
            if match.likeness >= max(SURE, 0.95 * self._likeness):
                return match
        match = self._search(view, [key], doubt=6, elsewhere=0.2)[1]
        if self._believable(key, match, LOST) and match.likeness >= 0.5 * key.best:
            return match
        anywhere = self._search(view, [key], doubt=6, elsewhere=1)[1]
        return anywhere if self._believable(key, anywhere, max(match.likeness, LOST)) else match

    def _believable(self, key: _Keyframe, match: Match, least: float) -> bool:
        """One sac looks like another, so a match far from where the probe should be has to be better."""
        surprise = abs(key.place(match).position - self._pose.position) / SURPRISE
        return match.likeness * min(match.overlap / 0.6, 1) ** 0.5 >= least + max(SURE - least, 0) * min(surprise, 1)

    def _search(self, view: View, keys: list[_Keyframe], doubt: float, elsewhere: float) -> tuple[_Keyframe, Match]:
        here = self._pose.position
        found = [view.shifts.best(key.texture, key.pose.to_frame(here), doubt, elsewhere) for key in keys]
        key, (_, shift) = max(zip(keys, found, strict=True), key=lambda pair: pair[1][0])
        return key, view.refine(key.texture, shift, self._pose.angle - key.pose.angle)

    def _nearby(self, view: View, lost: bool) -> list[_Keyframe]:
        """The keyframes to try: the nearest, and in turn those that only `depth`, which is a guess, keeps apart."""
        side = max(view.texture.shape)
        others = [key for key in self._keyframes if key is not self._current]
        apart = {key: abs(key.pose.position - self._pose.position) / side for key in others}
        others = [key for key in others if lost or apart[key] < 0.45]
        others.sort(key=lambda key: apart[key] + 0.1 * abs(key.pose.depth - self._pose.depth))
        chosen = others[: SEARCHED // 2] + sorted(others[SEARCHED // 2 :], key=lambda key: key.tried)[: SEARCHED // 2]
        for key in chosen:
            key.tried = self._frame
        return chosen

    def _keep(self, texture: np.ndarray) -> None:
        if len(self._keyframes) == KEYFRAMES:
            self._keyframes.remove(min(self._keyframes, key=lambda key: key.used))
        stored = np.rint(texture * _LEVELS).clip(-127, 127).astype(np.int8)
        self._current = _Keyframe(stored, self._pose, self._frame)
        self._keyframes.append(self._current)

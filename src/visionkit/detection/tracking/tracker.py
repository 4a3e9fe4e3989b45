"""Objects in the sweep's own coordinates, where one that comes back into view is found at its old place."""

import cv2
import numpy as np

from visionkit.detection.geometry import clip, sides
from visionkit.detection.prediction.boxes import Detections
from visionkit.detection.tracking.probe import Pose, Probe
from visionkit.media.pixels import size_of

FAINT = 0.5  # boxes from this fraction of the threshold keep a track alive, though they do not count
SUPPORT = 0.2  # the fraction of its time in view for which an object must have counted
DOUBTFUL = 0.25  # the weight of a sighting that is sliding over the frame's edge, or lies within another object
FAST = 0.12  # of the picture's side in one frame
SAME_DEPTH = 1.5  # see `Pose.depth`
NEAR, CONCENTRIC = 0.9, 0.7  # in radii: how far a box may be from its track, at that depth and at another
RECENT, FORGOTTEN = 0.2, 2.0  # seconds unseen: while a track is still in view, and until one without an id is dropped
_OUTWARDS = np.array([-1, -1, 1, 1])

TRACK = np.dtype(
    [
        ("id", int),  # from 1, or -1 until it is confirmed
        ("label", int),
        ("centre", complex),  # in the sweep
        ("size", float, 2),
        ("largest", float, 2),  # the width and height of its largest counted box
        ("shallowest", float),
        ("deepest", float),
        ("first", int),  # the frame in which it first counted, or -1
        ("seen", int),  # the latest frame with any box
        ("support", float),  # the weighted frames in which it counted,
        ("chances", float),  # and those in which it was in view
    ]
)


class Tracker:
    """Counts the objects of one clip. `total` never falls, and the ids run from 1 to it.

    An object gets its id once it has scored from `threshold` in `needed` frames.
    """

    def __init__(self, threshold: float, frame_rate: float, needed: int) -> None:
        self.threshold, self.frame_rate, self.needed, self.total = threshold, frame_rate, needed, 0
        self._tracks, self._probe, self._frame = np.zeros(0, TRACK), Probe(), -1
        self._size_wh, self._pose, self._velocity = (0, 0), Pose(), 0j

    def update(self, image: np.ndarray, found: Detections) -> np.ndarray:
        """Take the next RGB frame and its boxes, faint ones too. Returns a `TRACK` row for each box that counts."""
        if self._frame < 0:
            self._size_wh = size_of(image)
        if size_of(image) != self._size_wh:
            found = found._replace(boxes=found.boxes * np.divide(self._size_wh * 2, size_of(image) * 2))
            image = cv2.resize(image, self._size_wh)
        return self._step(*self._probe.locate(image), found)

    def _step(self, followed: Pose, pose: Pose, found: Detections) -> np.ndarray:
        self._frame += 1
        self._velocity += 0.3 * (followed.position - self._pose.position - self._velocity)
        self._pose, tracks, boxes = pose, self._tracks, found.boxes.astype(float)
        recent = self._frame - tracks["seen"] <= max(RECENT * self.frame_rate, 2)
        if pose != followed:  # what is in view moves along with a correction
            tracks["centre"][recent] = pose.to_sweep(followed.to_frame(tracks["centre"][recent]))
        level = recent | (np.maximum(tracks["shallowest"] - pose.depth, pose.depth - tracks["deepest"]) < SAME_DEPTH)
        expected = self._boxes_of(tracks)
        visible = clip(expected, self._size_wh)
        in_view = np.flatnonzero(sides(visible).min(1) > 0)
        rows, columns = _assign(tracks[in_view], visible[in_view], level[in_view], found, self.threshold)
        rows, missed = in_view[rows], np.delete(in_view, rows)
        tracks["chances"][missed] += level[missed] * self._weights(expected[missed])

        owners = np.full(len(boxes), -1)
        owners[columns] = rows
        owners[owners < 0] = len(tracks) + np.arange(len(boxes) - len(rows))
        born = np.zeros(len(boxes) - len(rows), TRACK)
        born["id"], born["first"], born["shallowest"], born["deepest"] = -1, -1, pose.depth, pose.depth
        born["label"] = np.delete(found.labels, columns)
        tracks = np.concatenate([tracks, born])
        own, counts = tracks[owners], found.scores >= np.float64(self.threshold)
        self._weigh(own, boxes, counts)
        boxes[columns] = self._blend(expected[rows], boxes[columns])
        self._place(own, boxes)
        tracks[owners] = own
        self._tracks = tracks[(tracks["id"] > 0) | (self._frame - tracks["seen"] <= FORGOTTEN * self.frame_rate)]
        return own[counts]

    def _weigh(self, tracks: np.ndarray, boxes: np.ndarray, counts: np.ndarray) -> None:
        """Add this frame's evidence to the tracks that have a box, and number those that now have enough."""
        if (tracks["id"] < 0).any():
            weights = self._weights(boxes)
            nested = _nested(boxes, tracks["label"], tracks["id"] > 0)
            tracks["chances"] += weights
            tracks["support"] += counts * weights * np.where(nested, DOUBTFUL, 1)
        tracks["first"][counts & (tracks["first"] < 0)] = self._frame
        larger = counts & (sides(boxes).prod(1) > tracks["largest"].prod(1))
        tracks["largest"][larger] = sides(boxes[larger])
        enough = tracks["support"] >= np.maximum(self.needed, SUPPORT * tracks["chances"])
        for position in np.flatnonzero(enough & counts & (tracks["id"] < 0)):
            self.total += 1
            tracks["id"][position] = self.total

    def _place(self, tracks: np.ndarray, boxes: np.ndarray) -> None:
        tracks["centre"] = self._pose.to_sweep((boxes[:, :2] + boxes[:, 2:] - self._size_wh) / 2 @ [1, 1j])
        tracks["size"], tracks["seen"] = sides(boxes), self._frame
        tracks["shallowest"] = np.minimum(tracks["shallowest"], self._pose.depth)
        tracks["deepest"] = np.maximum(tracks["deepest"], self._pose.depth)

    def _boxes_of(self, tracks: np.ndarray) -> np.ndarray:
        centres = self._pose.to_frame(tracks["centre"])
        doubled = 2 * np.stack([centres.real, centres.imag], 1) + self._size_wh
        return np.hstack([doubled - tracks["size"], doubled + tracks["size"]]) / 2

    def _cut(self, boxes: np.ndarray) -> np.ndarray:
        """(N, 4): which sides of the boxes are at the frame's edge, and so may not be the object's own."""
        margin = 0.02 * min(self._size_wh)
        return boxes * _OUTWARDS > (-margin, -margin, self._size_wh[0] - margin, self._size_wh[1] - margin)

    def _weights(self, boxes: np.ndarray) -> np.ndarray:
        """What a sighting of each box is worth. A part of an object that is entering or leaving is easily taken for
        something else, so it is worth less, unless the probe is so fast that no better view may come."""
        across, down = abs(self._velocity.real) / self._size_wh[0], abs(self._velocity.imag) / self._size_wh[1]
        least = max(0.1 / self.frame_rate, across / 2, down / 2)
        sliding = self._cut(boxes) @ np.array([across > least, down > least] * 2)
        return np.where(sliding, min(max(DOUBTFUL, across / FAST, down / FAST), 1), 1)

    def _blend(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Boxes that follow the new ones smoothly, but keep what is known of their parts beyond the frame's edge."""
        outwards = (new - old) * _OUTWARDS > 0
        return old + (new - old) * np.where(self._cut(new), outwards, 0.4)


def _assign(
    tracks: np.ndarray, expected: np.ndarray, level: np.ndarray, found: Detections, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the tracks and boxes that belong together.

    A sac grows and shrinks about its centre as the plane crosses it, so distances are in its largest radius. One that
    was not `level` with this plane has to be nearly concentric.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and stills do not need it

    old, new, level = expected[:, None], found.boxes[None], level[:, None]
    iou, inside = _overlaps(expected, found.boxes)
    diameters = np.maximum(np.maximum(tracks["largest"], tracks["size"])[:, None], sides(found.boxes))
    distance = np.linalg.norm((old[..., :2] + old[..., 2:] - new[..., :2] - new[..., 2:]) / diameters, axis=2)
    possible = np.where(level, (iou > 0.25) | (inside > 0.6) | (distance < NEAR), distance < CONCENTRIC)
    possible &= (tracks["label"][:, None] == found.labels) | (iou > 0.5)
    preferred = (2 - distance).clip(0) + level + (tracks["id"][:, None] > 0) + (found.scores >= threshold)
    rows, columns = linear_sum_assignment((iou + 0.3 * preferred) * possible, maximize=True)
    return rows[possible[rows, columns]], columns[possible[rows, columns]]


def _nested(boxes: np.ndarray, labels: np.ndarray, confirmed: np.ndarray) -> np.ndarray:
    """Which boxes lie within or around a confirmed one of their class."""
    return ((_overlaps(boxes, boxes[confirmed])[1] > 0.8) & (labels[:, None] == labels[confirmed])).any(1)


def _overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, M): the intersections over the union, and over the smaller box."""
    starts, ends = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared, areas = (ends - starts).clip(0).prod(2), (sides(first).prod(1)[:, None], sides(second).prod(1))
    return shared / (areas[0] + areas[1] - shared), shared / np.minimum(*areas)

"""Objects in the sweep's own coordinates, where one that comes back into view is found at its old place."""

import numpy as np

from visionkit.detection.geometry import clip, sides
from visionkit.detection.prediction.boxes import Detections
from visionkit.detection.tracking.probe import Pose, Probe
from visionkit.media.pixels import size_of

FAINT = 0.5
P = dict(  # noqa: C408
    iou=0.25,
    inside=0.6,
    conc=1.0,
    far=0.7,
    depth=2.0,
    bonus=0.3,
    ema=0.4,
    stretch=0,
    frac=0.2,
    edge=1,
    forget=0.5,
    cut=0.02,
    retract=0,
    slow=0.0,
)

_TRACK = np.dtype(
    [
        ("centre", complex),
        ("size", float, 2),
        ("largest", float, 2),
        ("shallowest", float),
        ("deepest", float),
        ("first", int),
        ("last", int),
        ("seen", int),
        ("hits", int),
        ("support", float),
        ("chances", float),
        ("label", int),
        ("id", int),
    ]
)


class Tracker:
    def __init__(self, threshold: float, frame_rate: float, needed: int = 4) -> None:
        self.threshold, self.frame_rate, self.needed = threshold, frame_rate, needed
        self.tracks, self.total, self._frame, self._probe = np.zeros(0, _TRACK), 0, -1, Probe()

    def update(self, image: np.ndarray, found: Detections) -> np.ndarray:
        return self.step(size_of(image), *self._probe.locate(image), found)

    def step(self, size_wh: tuple[int, int], followed: Pose, pose: Pose, found: Detections) -> np.ndarray:
        from scipy.optimize import linear_sum_assignment

        self._frame += 1
        tracks, middle = self.tracks, complex(*size_wh) / 2
        recent = self._frame - tracks["seen"] <= max(0.2 * self.frame_rate, 2)
        tracks["centre"][recent] = pose.to_sweep(followed.to_frame(tracks["centre"][recent]))
        centres = pose.to_frame(tracks["centre"]) + middle
        xy = np.stack([centres.real, centres.imag], 1)
        whole = np.hstack([xy - tracks["size"] / 2, xy + tracks["size"] / 2])
        shown = clip(whole, size_wh)
        near = np.flatnonzero(sides(shown).min(1) > 0)
        a, b = shown[near, None], found.boxes[None].astype(float)
        inter = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
        areas = sides(shown[near]).prod(1)[:, None], sides(found.boxes).prod(1)[None]
        iou, inside = inter / (areas[0] + areas[1] - inter), inter / np.minimum(*areas)
        reach = np.maximum(np.maximum(tracks["largest"], tracks["size"])[near, None], sides(found.boxes)[None]) / 2
        off = np.linalg.norm(((a[..., :2] + a[..., 2:]) - (b[..., :2] + b[..., 2:])) / 2 / reach, axis=2)
        level = recent | (np.maximum(tracks["shallowest"] - pose.depth, pose.depth - tracks["deepest"]) < P["depth"])
        alike = tracks["label"][near, None] == found.labels
        ok = np.where(level[near, None], (iou > P["iou"]) | (inside > P["inside"]) | (off < P["conc"]), off < P["far"])
        ok &= alike | (iou > 0.5)
        gain = (
            iou
            + 0.3 * (2 - off).clip(0)
            + 0.3 * level[near, None]
            + P["bonus"] * (tracks["id"][near, None] > 0)
            + 0.2 * (found.scores >= self.threshold)
        ) * ok
        rows, columns = linear_sum_assignment(gain, maximize=True)
        rows, columns = near[rows[ok[rows, columns]]], columns[ok[rows, columns]]

        boxes, margin = found.boxes.astype(float), P["cut"] * min(size_wh)
        cut = np.hstack([boxes[:, :2] < margin, boxes[:, 2:] > np.subtract(size_wh, margin)])
        outward = np.array([-1, -1, 1, 1])
        change = boxes[columns] - whole[rows]
        change[cut[columns] & (change * outward < 0)] = 0
        change[~cut[columns] | (change * outward < 0)] *= P["ema"]
        boxes[columns] = whole[rows] + change

        owner = np.full(len(boxes), -1)
        owner[columns] = rows
        fresh = np.flatnonzero(owner < 0)
        owner[fresh] = len(tracks) + np.arange(len(fresh))
        born = np.zeros(len(fresh), _TRACK)
        born["id"], born["first"], born["shallowest"], born["deepest"] = -1, -1, pose.depth, pose.depth
        born["label"] = found.labels[fresh]
        missed = np.setdiff1d(near[level[near]], rows)
        seen_part = sides(shown[missed]).prod(1) / tracks["size"][missed].prod(1)
        tracks["chances"][missed] += np.where(seen_part > 0.95, 1, P["edge"])
        tracks = np.concatenate([tracks, born])
        tracks["centre"][owner] = pose.to_sweep((boxes[:, :2] + boxes[:, 2:]) / 2 @ [1, 1j] - middle)
        tracks["size"][owner], tracks["seen"][owner] = sides(boxes), self._frame
        tracks["shallowest"][owner] = np.minimum(tracks["shallowest"][owner], pose.depth)
        tracks["deepest"][owner] = np.maximum(tracks["deepest"][owner], pose.depth)
        weight = np.where(cut.any(1), P["edge"], 1)
        counts = found.scores >= self.threshold
        tracks["chances"][owner] += weight
        tracks["support"][owner] += weight * counts
        hit = owner[counts]
        tracks["hits"][hit] += 1
        tracks["last"][hit] = self._frame
        tracks["first"][hit[tracks["first"][hit] < 0]] = self._frame
        size = sides(found.boxes[counts])
        larger = size.prod(1) > tracks["largest"][hit].prod(1)
        tracks["largest"][hit[larger]] = size[larger]
        good = (tracks["support"] >= self.needed + P["stretch"]) & (tracks["support"] >= P["frac"] * tracks["chances"])
        for position in hit[good[hit] & (tracks["id"][hit] < 0)]:
            self.total += 1
            tracks["id"][position] = self.total
        self.retracted = int(good.sum())
        self.tracks = tracks[(tracks["id"] > 0) | (self._frame - tracks["seen"] <= P["forget"] * self.frame_rate)]
        return tracks[hit]

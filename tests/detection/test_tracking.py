"""Totals over pans whose objects are known exactly, with a detector that flickers."""

import tracemalloc

import cv2
import numpy as np
import pytest

from visionkit.detection.prediction.boxes import Detections
from visionkit.detection.tracking import probe
from visionkit.detection.tracking.tracker import Tracker

WIDTH, HEIGHT, RADIUS = 192, 144, 11
SACS = np.array([(70 + 62 * n, (50, 100, 75)[n % 3]) for n in range(9)])


def tissue(seed, width=720):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal((HEIGHT, width)), (0, 0), 2.5)
    return 120 + 25 * noise / noise.std()


def detections(centres, radius=RADIUS):
    boxes = np.hstack([centres - radius, centres + radius]).clip(0, (WIDTH, HEIGHT) * 2).astype(np.float32)
    return Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), int))


def shown(grey, rng, fan=True):
    """A frame with noise, a changing gain, and a fan and text that stand still."""
    frame = (grey * rng.uniform(0.9, 1.1) + rng.normal(0, 6, grey.shape)).clip(0, 255).astype(np.uint8)
    if fan:
        y, x = np.mgrid[:HEIGHT, :WIDTH]
        frame[np.abs(x - WIDTH / 2) > 50 + y / 2] = 0
        for row in (14, 30, 140):
            cv2.putText(frame, "SOW 4711 3.5MHz", (2, row), cv2.FONT_HERSHEY_PLAIN, 1, 255)
    return np.dstack([frame] * 3)


def pan(stops, speed, fan=True):
    """Frames, detections and the true numbers of what is detected. None among the stops lifts the probe."""
    world, rng, here = tissue(0), np.random.default_rng(1), stops[0]
    for x, y in SACS.tolist():
        cv2.circle(world, (x, y), RADIUS, 15, -1)
    for stop in stops[1:]:
        if stop is None:
            yield from [(np.zeros((HEIGHT, WIDTH, 3), np.uint8), detections(np.zeros((0, 2))), [])] * 6
            here = None
            continue
        here = stop if here is None else here
        for left in np.linspace(here, stop, abs(stop - here) // speed or 12).astype(int):
            centres = SACS - (left, 0)
            found = np.flatnonzero((np.abs(centres[:, 0] - WIDTH / 2) < 75) & (rng.random(len(SACS)) > 0.15))
            yield shown(world[:, left : left + WIDTH], rng, fan), detections(centres[found]), found.tolist()
        here = stop


@pytest.mark.parametrize(
    ("stops", "speed", "fan"),
    [
        ((0, 500), 5, True),
        ((0, 500, 0), 10, True),
        ((500, 500, 200, 400, 0, 0), 12, False),
        ((0, 500, 0), 22, True),  # a sac moves by more than its own width
        ((0, 500, None, 100, 300), 10, True),
    ],
)
def test_each_sac_gets_one_id_however_the_probe_moves(stops, speed, fan):
    tracker, pairs, totals = Tracker(0.5, 25, 4), set(), []
    for frame, found, truth in pan(stops, speed, fan):
        ids = tracker.update(frame, found)["id"].tolist()
        pairs |= {pair for pair in zip(truth, ids, strict=True) if pair[1] > 0}
        totals.append(tracker.total)
    assert tracker.total == len(pairs) == len(SACS) and totals == sorted(totals)
    assert sorted(own for _, own in pairs) == list(range(1, len(SACS) + 1))


def test_a_vertical_pan_in_frames_that_change_size():
    tracker = Tracker(0.5, 25, 4)
    for number, (frame, found, _) in enumerate(pan((0, 500, 250), 12)):
        scale = 1 if number < 30 else 2
        frame = cv2.resize(frame.swapaxes(0, 1), None, fx=scale, fy=scale)
        tracker.update(frame, found._replace(boxes=scale * found.boxes[:, [1, 0, 3, 2]]))
    assert tracker.total == len(SACS)


def test_a_sac_behind_another_is_new_and_neither_is_counted_again_on_the_way_back():
    layers, rng, tracker = [tissue(seed, WIDTH) for seed in range(12)], np.random.default_rng(0), Tracker(0.5, 25, 4)
    depths, ids = np.arange(0, 11, 0.2), []
    for depth in (*depths, *depths[::-1]):
        grey = (1 - depth % 1) * layers[int(depth)] + depth % 1 * layers[int(depth) + 1]
        centres, radius = np.zeros((0, 2)), 0
        for at, centre in ((1.5, (90, 70)), (9, (106, 70))):
            if abs(depth - at) < 1.3:
                centres, radius = np.array([centre]), round(18 * (1 - ((depth - at) / 1.4) ** 2) ** 0.5)
                cv2.circle(grey, centre, radius, 15, -1)
        tracks = tracker.update(shown(grey, rng), detections(centres, radius))
        ids += [own for own in tracks["id"].tolist() if own > 0 and [own] != ids[-1:]]
    assert ids == [1, 2, 1]


def test_stray_boxes_are_not_counted():
    tracker, rng = Tracker(0.5, 25, 4), np.random.default_rng(0)
    for number, (frame, _, _) in enumerate(pan((0, 300), 6)):
        tracker.update(frame, detections(rng.uniform(30, 120, (int(number % 5 == 0), 2))))
    assert tracker.total == 0


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(probe, "KEYFRAMES", 8)
    tracker, rng, held = Tracker(0.5, 25, 4), np.random.default_rng(0), []
    tracker.update(shown(tissue(0, WIDTH), rng), detections(np.zeros((0, 2))))
    tracemalloc.start()
    for seed in range(1, 41):
        tracker.update(shown(tissue(seed, WIDTH), rng), detections(np.zeros((0, 2))))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[15] < 50_000  # a keyframe takes 12 kB

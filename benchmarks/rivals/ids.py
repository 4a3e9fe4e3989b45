"""Count ByteTrack's and BoT-SORT's ids, with the settings that do best on these very clips.

RIVAL_PYTHON benchmarks/rivals/ids.py CLIP.pickle…

The clips are those that totals.py records. An id counts if it lasts some least number of frames, which is tuned too.
"""

import pickle
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import supervision
from trackers import BoTSORTTracker, ByteTrackTracker

LEAST_FRAMES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class Remembered:
    """BoT-SORT's own estimates of the camera's motion, which no setting here changes, made once for a clip."""

    def __init__(self, clip: dict) -> None:
        estimator = BoTSORTTracker().cmc
        frames = (cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR) for encoded in clip["frames"])
        self.motions = [estimator.estimate(x, found[0]) for x, found in zip(frames, clip["detections"], strict=True)]

    def estimate(self, number: np.ndarray, *_: object) -> np.ndarray:
        return self.motions[number.item()]


def lifetimes(name: str, clip: dict, buffer: int, iou: float, stricter: float) -> np.ndarray:
    start = clip["threshold"] + stricter
    settings = {"lost_track_buffer": buffer, "frame_rate": 25, "minimum_consecutive_frames": 2}
    settings |= {"track_activation_threshold": start, "high_conf_det_threshold": clip["threshold"]}
    if name == "ByteTrack":
        tracker = ByteTrackTracker(minimum_iou_threshold=iou, **settings)
    else:
        tracker = BoTSORTTracker(
            minimum_iou_threshold_first_assoc=iou, minimum_iou_threshold_unconfirmed_assoc=iou, **settings
        )
        tracker.cmc = clip["motion"]
    seen = Counter()
    for number, (boxes, scores, labels) in enumerate(clip["detections"]):
        found = supervision.Detections(boxes, confidence=scores, class_id=labels)
        tracked = tracker.update(found) if name == "ByteTrack" else tracker.update(found, np.array(number))
        seen.update(own for own in tracked.tracker_id.tolist() if own >= 0)
    return np.array(list(seen.values()))


def main(*paths: str) -> None:
    cv2.setNumThreads(1)
    clips = [pickle.loads(Path(path).read_bytes()) for path in paths]
    truth = np.array([clip["truth"] for clip in clips])
    for clip in clips:
        clip["motion"] = Remembered(clip)
    for name in ("ByteTrack", "BoT-SORT"):
        tried = []
        for settings in product((15, 500), (0.03, 0.2), (0, 0.1)):
            lives = [lifetimes(name, clip, *settings) for clip in clips]
            for least in LEAST_FRAMES:
                errors = ([np.count_nonzero(own >= least) for own in lives] - truth) / np.maximum(truth, 1)
                tried.append((np.abs(errors).mean(), errors.mean(), *settings, least))
        line = "{}: error {:.1%}, bias {:+.1%} (buffer {}, IoU {}, start {} above the threshold, {} frames)"
        print(line.format(name, *min(tried)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

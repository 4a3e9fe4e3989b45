"""The error of a clip's total, beside that of counting ByteTrack's and BoT-SORT's ids on the same detections.

python benchmarks/totals.py KIND WEIGHTS CLIPS SCRATCH RIVAL_PYTHON

KIND is `phantom`, or the folder of a dataset to pan over. RIVAL_PYTHON has the package `trackers`. Frames and
detections are kept in SCRATCH, and used again.
"""

import pickle
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import sweeps

import visionkit
from visionkit.detection.phantom import FRAME_RATE
from visionkit.detection.prediction.boxes import Detections, counted
from visionkit.detection.prediction.counting import frames_needed
from visionkit.detection.tracking.tracker import FAINT, Tracker
from visionkit.runtime.predictor import Predictor

FIRST_SEED = 100  # the tracker's settings were chosen on clips with lower seeds


def record(kind: str, seed: int, model: Predictor) -> dict:
    frames, truth = sweeps.phantom(seed) if kind == "phantom" else sweeps.pan(seed, Path(kind), model)
    clip = {"truth": truth, "threshold": model.pipeline.threshold, "frames": [], "detections": []}
    for result in model.stream(frames, batch_size=8):
        found = result.find(FAINT * result.threshold)
        clip["detections"].append(tuple(found.take(counted(found, FAINT * result.threshold))))
        clip["frames"].append(cv2.imencode(".jpg", result.image)[1].tobytes())
    return clip


def track(clip: dict) -> tuple[int, float]:
    """The total, and the processor's seconds for it."""
    tracker, seconds = Tracker(clip["threshold"], FRAME_RATE, frames_needed(FRAME_RATE)), 0.0
    for encoded, found in zip(clip["frames"], clip["detections"], strict=True):
        frame, start = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR), time.process_time()
        tracker.update(frame, Detections(*found))
        seconds += time.process_time() - start
    return tracker.total, seconds


def main(kind: str, weights: str, clips: str, scratch: str, rival_python: str) -> None:
    import scipy.optimize  # noqa: F401 (so that its import is not timed)

    cv2.setNumThreads(1)
    model, errors = visionkit.load(weights), []
    paths = [Path(scratch, f"{Path(kind).name}_{FIRST_SEED + n}.pickle") for n in range(int(clips))]
    for seed, path in enumerate(paths, FIRST_SEED):
        if not path.exists():
            path.write_bytes(pickle.dumps(record(kind, seed, model)))
        clip = pickle.loads(path.read_bytes())
        (total, seconds), frames = track(clip), len(clip["frames"])
        errors.append((total - clip["truth"]) / max(clip["truth"], 1))
        print(
            f"{path.stem}: {total} of {clip['truth']}, {frames} frames at {1e3 * seconds / frames:.1f} ms", flush=True
        )
    print(f"visionkit: error {np.abs(errors).mean():.1%}, bias {np.mean(errors):+.1%}", flush=True)
    subprocess.run([rival_python, Path(__file__).parent / "rivals" / "ids.py", *paths], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Time the reading of a large data set against Ultralytics' first scan, and watch training's memory on it.

python benchmarks/indexing.py SCRATCH [RIVAL_PYTHON]

RIVAL_PYTHON is the interpreter of an environment of its own that has `ultralytics`. Each measurement is a fresh
process, and leaves out the imports. The images are synthetic scans, 640×480 JPEG.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from visionkit.detection.synthetic import scan

COUNTS = (5_000, 50_000)
ROUNDS = 2
TIMED = "import sys, time\n{}\nstart = time.perf_counter()\n{}\nprint(time.perf_counter() - start)"
OURS = TIMED.format(
    "from visionkit.data.splits import make_splits\nfrom visionkit.detection import read_dataset",
    "make_splits(read_dataset(sys.argv[1]))",
)
RIVAL = TIMED.format(
    "from ultralytics.data import YOLODataset",
    "YOLODataset(sys.argv[1] + '/images', data={'names': {0: 'sac'}, 'channels': 3}, augment=False)",
)
TRAIN = """
import resource, sys, tempfile, visionkit
with tempfile.TemporaryDirectory() as output:
    tiny = "pretrained=false model.backbone=null model.width=0.05 model.depth=1 size=128 batch_size=32".split()
    short = "augmentation.mosaic=1 cache_mb=200 trainer.max_steps=150 dataset.shares=[998,1,1]".split()
    visionkit.train("experiments=sacs_lite", *tiny, *short, "dataset.root=" + sys.argv[1], "output=" + output)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""


def generate(root: Path, count: int) -> None:
    """A few hundred scans, each copy under its own pattern of gain. Many of the copies stay near-duplicates."""
    rng = np.random.default_rng(0)
    scans = [scan(rng, (640, 480)) for _ in range(200)]
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        frame, boxes = scans[number % len(scans)]
        gain = cv2.resize(rng.integers(20, 256, (18, 18), np.uint8), (640, 480))
        cv2.imwrite(str(root / f"images/{number}.jpg"), cv2.multiply(frame, gain, scale=1 / 160), (1, 85))
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / (640, 480, 640, 480)
        (root / f"labels/{number}.txt").write_text(
            "".join(f"0 {x:.5f} {y:.5f} {w:.5f} {h:.5f}\n" for x, y, w, h in rows)
        )
    (root / "data.yaml").write_text("names: [sac]\n")


def measure(python: str, program: str, root: Path) -> float:
    (root / "labels.cache").unlink(missing_ok=True)  # Ultralytics' own, so that each of its scans is a first
    offline = os.environ | {"YOLO_OFFLINE": "true"}
    done = subprocess.run([python, "-c", program, str(root)], env=offline, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


def main(scratch: str, rival: str | None = None) -> None:
    for count in COUNTS:
        root = Path(scratch, str(count))
        if not root.exists():
            generate(root, count)
        programs = {"ours": (sys.executable, OURS)} | ({"ultralytics": (rival, RIVAL)} if rival else {})
        rounds = [{name: measure(*program, root) for name, program in programs.items()} for _ in range(ROUNDS)]
        seconds = {f"{name}_s": round(statistics.fmean(own[name] for own in rounds), 2) for name in programs}
        print(json.dumps({"images": count, **seconds, "training_peak_mb": measure(sys.executable, TRAIN, root)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Reading a large data set against Ultralytics' first scan, and training's memory on it."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from contest import Entrant, contest
from folders import command

from visionkit.data.splits import make_splits
from visionkit.detection import read_dataset
from visionkit.detection.synthetic import scan

COUNTS = (5_000, 50_000)


def generated(scratch: Path, count: int, size_wh: tuple[int, int]) -> Path:
    """A few hundred scans, each copy under its own pattern of gain. Many of the copies stay near-duplicates."""
    if (root := scratch / f"index_{count}_of_{size_wh[0]}").exists():
        return root
    rng = np.random.default_rng(0)
    scans = [scan(rng, size_wh) for _ in range(200)]
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        frame, boxes = scans[number % len(scans)]
        gain = cv2.resize(rng.integers(20, 256, (18, 18), np.uint8), size_wh)
        cv2.imwrite(root / f"images/{number}.jpg", cv2.multiply(frame, gain, scale=1 / 160), (1, 85))
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / (size_wh * 2)
        (root / f"labels/{number}.txt").write_text(
            "".join(f"0 {x:.5f} {y:.5f} {w:.5f} {h:.5f}\n" for x, y, w, h in rows)
        )
    (root / "data.yaml").write_text("names: [sac]\n")
    return root


def ours(root: str) -> Callable[[], object]:
    return lambda: make_splits(read_dataset(root))


def ultralytics(root: str) -> Callable[[], object]:
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics.data import YOLODataset

    def first_scan() -> None:
        Path(root, "labels.cache").unlink(missing_ok=True)
        YOLODataset(f"{root}/images", data={"names": {0: "sac"}, "channels": 3}, augment=False)

    return first_scan


def run(scratch: Path, rival: str | None) -> None:
    for size_wh, counts in (((256, 192), COUNTS[:1]), ((640, 480), COUNTS)):
        entrants = {}
        for count in counts:
            root = generated(scratch, count, size_wh)
            entrants |= {f"Ultralytics, {count:,}": Entrant(ultralytics, (root,), rival)} if rival else {}
            entrants |= {f"ours, {count:,}": Entrant(ours, (root,))}
        contest(f"Reading files of {size_wh[0]}×{size_wh[1]}", entrants, warm=False)


def memory(scratch: Path, _: str | None) -> None:
    tiny = "pretrained=false", "model.backbone=null", "model.width=0.05", "model.depth=1", "size=128", "batch_size=32"
    short = "augmentation.mosaic=1", "cache_mb=200", "trainer.max_steps=150", "dataset.shares=[998,1,1]"
    entrants = {
        f"{count:,} images": Entrant(
            command, ("train", *tiny, *short, f"dataset.root={generated(scratch, count, (640, 480))}")
        )
        for count in COUNTS
    }
    contest("150 training steps", entrants, rounds=1, warm=False)

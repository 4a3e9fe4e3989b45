"""Train Ultralytics' YOLO11n from a random start for a set time, and print its validation scores.

RIVAL_PYTHON benchmarks/rivals/yolo.py DATA SCRATCH SIZE MINUTES

DATA has the YOLO layout. It is copied, because Ultralytics writes its caches beside the labels.
"""

import json
import os
import shutil
import sys
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "true"

import torch
from ultralytics import YOLO


def main(data: str, scratch: str, size: str, minutes: str) -> None:
    copy = shutil.copytree(data, Path(scratch, "data"))
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))  # it would leave one free
    scores = model.train(
        data=copy / "data.yaml", imgsz=int(size), time=float(minutes) / 60, project=scratch, plots=False, cache="ram"
    )
    print(json.dumps({"map50": scores.box.map50, "map": scores.box.map, "epochs": model.trainer.epoch + 1}))


if __name__ == "__main__":
    main(*sys.argv[1:])

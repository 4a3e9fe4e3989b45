"""Train a full-size network until it fits 8 real images, then predict and score them through the command line.

python benchmarks/fit_eight.py sacs DATA/ultrasound OUTPUT
python benchmarks/fit_eight.py lfss DATA/nlpr OUTPUT

Further arguments go to `visionkit train`. The 8 images serve as both train and val, which it rightly warns of.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from visionkit import detection, saliency

# Augmentation is off, since the aim is to memorise.
SETTINGS = {
    "sacs": [
        *("size=128", "batch_size=8", "nominal_batch_size=8", "model.anchors=fit", "trainer.max_epochs=50"),
        *("optimizer=adamw", "optimizer.lr=0.0005", "optimizer.ema=0"),  # in 140 steps, the recipe's SGD fits 7 of 8
        "optimizer.recalibrate=1",  # after so few steps, batch norm's running statistics are far behind
        "loss.objectness=17.5",  # the official gain shrinks with the area: this undoes that
    ],
    "lfss": ["size=96", "batch_size=4", "pretrained=false", "optimizer.lr=0.01", "trainer.max_epochs=40"],
}
METRIC = {"sacs": "map50", "lfss": "s_measure"}


def visionkit(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "visionkit", *map(str, words)], check=True)


def copy_eight(experiment: str, source: Path, root: Path) -> list[str]:
    """Returns `predict`'s arguments for the copies."""
    if experiment == "sacs":
        samples = detection.read_dataset(source).split("train")[::90][:8]
        files = [{"images": s.path, "labels": source / "labels/train" / f"{s.path.stem}.txt"} for s in samples]
    else:
        scenes = saliency.read_dataset(source).split("train")[::16][:8]
        files = [{"images": s.path, "depth": s.depth_path, "GT": s.mask_path} for s in scenes]
    for split in ("train", "val"):
        for folder, file in (item for own in files for item in own.items()):
            (root / split / folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, root / split / folder / file.name)
    if experiment == "sacs":
        (root / "classes.txt").write_text("lesion\n")
    return [f"source={root / 'val/images'}", *[f"depth={root / 'val/depth'}"] * (experiment == "lfss")]


def main(experiment: str, source: str, output: str, *overrides: str) -> int:
    root, run, predicted, scored = (Path(output, name) for name in ("eight", "run", "predicted", "scored"))
    sources = copy_eight(experiment, Path(source), root)
    settings = *SETTINGS[experiment], "augmentation=none", "trainer.check_val_every_n_epoch=40", *overrides
    visionkit("train", f"experiments={experiment}", f"dataset.root={root}", *settings, f"output={run}")
    if experiment == "sacs":  # a second rise and fall of the rate
        visionkit("train", f"resume={run}", "trainer.max_epochs=125")
    visionkit("predict", f"weights={run / 'model.safetensors'}", *sources, f"output={predicted}")
    visionkit("score", f"predictions={predicted}", f"labels={root}", "split=val", f"output={scored}")
    score = json.loads((scored / "metrics.json").read_text())[METRIC[experiment]]
    print(f"{experiment}: {METRIC[experiment]} {score:.3f}, which must be above 0.9")
    return int(score <= 0.9)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))

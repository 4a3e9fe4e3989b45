"""Does the ranking find wrong labels? Plants mistakes in a YOLO dataset's val labels, and counts those near the top.

python benchmarks/wrong_labels.py RUN DATASET [ROUNDS]
"""

import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import yaml

import visionkit

MISTAKES, TOP = 20, 40
KINDS = ("missing", "spurious", "shifted")


def plant(labels: Path, rng: np.random.Generator, count: int = MISTAKES) -> dict[str, str]:
    """Spoil some label files. Returns each one's kind of mistake by its stem."""
    files = [path for path in sorted(labels.glob("*.txt")) if path.read_text().strip()]
    planted = {}
    for position, chosen in enumerate(rng.permutation(len(files))[:count]):
        path, kind = files[chosen], KINDS[position % len(KINDS)]
        rows = np.loadtxt(path, ndmin=2)
        row = rng.integers(len(rows))
        if kind == "missing":
            rows = np.delete(rows, row, 0)
        elif kind == "spurious":
            size = rng.uniform(0.1, 0.3, 2)
            rows = np.vstack([rows, [rows[row, 0], *rng.uniform(size / 2, 1 - size / 2), *size]])
        else:  # by 30 to 60% of its size, in any direction. What leaves the image is cut off
            angle, (centre, size) = rng.uniform(0, 2 * np.pi), rows[row, 1:].reshape(2, 2)
            centre = centre + rng.uniform(0.3, 0.6) * size * [np.cos(angle), np.sin(angle)]
            low, high = (centre - size / 2).clip(0, 1), (centre + size / 2).clip(0, 1)
            rows[row, 1:] = [*(low + high) / 2, *(high - low)]
        np.savetxt(path, rows, "%d %.6f %.6f %.6f %.6f")
        planted[path.stem] = kind
    return planted


def found(predictions: Path, dataset: Path, seed: int, count: int = MISTAKES, top: int = TOP) -> Counter[str]:
    """How many planted mistakes of each kind are among the `top` images."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "data")
        for kind in ("images", "labels"):
            shutil.copytree(dataset / kind / "val", copy / kind / "val", copy_function=shutil.copyfile)
        names = yaml.safe_load((dataset / "data.yaml").read_bytes())["names"]
        (copy / "data.yaml").write_text(yaml.safe_dump({"names": names}))
        planted = plant(copy / "labels" / "val", np.random.default_rng(seed), count)
        images = visionkit.score(predictions=predictions, labels=copy, output=Path(folder, "scored")).per_image
    stems = [Path(name).stem for name in images.nlargest(top, "disagreement").file_name]
    return Counter(planted[stem] for stem in stems if stem in planted)


def main(weights: str, dataset: str, rounds: str = "5") -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = visionkit.evaluate(weights=weights, dataset={"root": dataset}, save_predictions=True, output=folder)
        counts = [found(run.dir, Path(dataset), seed) for seed in range(int(rounds))]
        print(f"Model: mAP50 {run.metrics['map50']:.3f} on the true labels")
    print(f"Of {MISTAKES} mistakes, among the first {TOP}: {[own.total() for own in counts]}")
    print(f"By kind, over all rounds: {dict(sum(counts, Counter()))}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Do the 95% intervals cover 95% of the time, and what do they cost? All data is simulated.

python benchmarks/intervals.py coverage [STUDIES] [ANIMALS] [TASK]
python benchmarks/intervals.py time

Each study draws some animals from a large population, whose own scores are the truth. An animal's frames share its
difficulty, so they are not independent.
"""

import importlib
import sys
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from visionkit.data.index import Sample
from visionkit.detection.data.formats.labels import Box
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.evaluation.scoring import Boxes, DetectionScorer
from visionkit.detection.prediction.boxes import Detections
from visionkit.reports.intervals import Arrays, compare, intervals, number_groups
from visionkit.runtime.scorer import Scorer
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.evaluation.scoring import SaliencyScorer
from visionkit.saliency.prediction.pipeline import SaliencyResult
from visionkit.tasks import get_task

FRAMES = 5
HEADLINES = {
    "detection": ("map50", "map", "precision", "recall", "f1", "count_mae", "sensitivity", "specificity"),
    "saliency": ("s_measure", "max_f", "max_e", "weighted_f", "mae"),
}
# The arrays that have a row per box, under the array that counts each image's rows.
RAGGED = {"candidate_labels": "candidates", "candidate_scores": "candidates", "candidate_matches": "candidates"}
RAGGED |= {"true_labels": "true_count", "true_boxes": "true_count", "counted": "predicted_count"}


class Disc(SaliencySample):
    """A sample whose mask is a disc of the radius `area`."""

    def mask(self) -> np.ndarray:
        return np.hypot(*(np.mgrid[:32, :32] - 16)) < self.area


def add_scans(
    scorer: Scorer, samples: list[Sample], animal: np.random.Generator, rng: np.random.Generator, clutter: int
) -> None:
    sacs, difficulty = animal.integers(1, 7) * (animal.random() > 0.4), animal.normal()
    for sample in samples:
        boxes = np.array([[60 * at, 0, 60 * at + 40, 40] for at in range(sacs)]).reshape(-1, 4)
        false = rng.poisson(np.exp(0.4 * difficulty) * 0.8) + clutter
        found = np.vstack(
            [boxes + rng.normal(0, 3 * np.exp(0.3 * difficulty), boxes.shape), np.tile([0, 90, 40, 130], (false, 1))]
        )
        logits = np.append(rng.normal(-0.6 - 0.7 * difficulty, 1, sacs), rng.normal(-1.6, 1, false))
        logits[len(logits) - clutter :] -= 4
        candidates = Detections(found, 1 / (1 + np.exp(-logits)), np.zeros(len(found), int))
        labelled = DetectionSample(**vars(sample), objects=[Box("sac", tuple(box)) for box in boxes.tolist()])
        scorer.add(labelled, Boxes(candidates, np.ones(len(found), bool)))


def add_scenes(
    scorer: Scorer, samples: list[Sample], animal: np.random.Generator, rng: np.random.Generator, clutter: int
) -> None:
    radius, difficulty = animal.uniform(6, 11), animal.normal()
    for sample in samples:
        disc = Disc(**vars(sample), area=radius)
        shift = rng.normal(0, 2 * np.exp(0.4 * difficulty), 2).round().astype(int)
        blurred = cv2.GaussianBlur(np.roll(disc.mask(), shift, (0, 1)).astype(np.float32), (0, 0), 1.5)
        scorer.add(disc, SaliencyResult(blurred.clip(0, 1)))


def simulate(task: str, animals: int, seed: int = 0, clutter: int = 0, frames: int = FRAMES) -> Scorer:
    """A scorer that holds a simulated method's results. Another `seed` is as good a method, on the same images."""
    scorer, add = (DetectionScorer(["sac"]), add_scans) if task == "detection" else (SaliencyScorer(), add_scenes)
    rng = np.random.default_rng([1, seed])
    for animal in range(animals):
        group = f"sow{animal:05}"
        samples = [Sample(Path(), f"{group}_{frame}.png", group=group, named_group=group) for frame in range(frames)]
        add(scorer, samples, np.random.default_rng([0, animal]), rng, clutter)
    return scorer


def take(arrays: Arrays, images: np.ndarray) -> Arrays:
    taken = {key: own[images] for key, own in arrays.items() if key not in (*RAGGED, "classes")}
    for key in RAGGED.keys() & arrays.keys():
        ends = arrays[RAGGED[key]].cumsum()
        taken[key] = np.concatenate([arrays[key][ends[i] - arrays[RAGGED[key]][i] : ends[i]] for i in images])
    return taken


def coverage(task: str, studies: int, animals: int, population: int = 1500) -> dict[str, float]:
    """How often each score's interval holds the population's score; likewise the main score's paired difference."""
    results = [simulate(task, population, seed).finish() for seed in (0, 1)]
    arrays, keys = [own.details().arrays for own in results], HEADLINES[task]
    truth, gap = results[0].metrics, results[0].metrics[keys[0]] - results[1].metrics[keys[0]]
    rng, groups, hits = np.random.default_rng(2), np.arange(animals).repeat(FRAMES), defaultdict(list)
    for _ in range(studies):
        images = (rng.integers(population, size=(animals, 1)) * FRAMES + np.arange(FRAMES)).ravel()
        methods = [[get_task(task).statistic(take(own, images), groups)] for own in arrays]
        (found, _), (difference,) = compare(methods, [(0, 1)])
        for key in filter(found.__contains__, keys):
            hits[key].append(found[key].low <= truth[key] <= found[key].high)
        hits[f"difference in {keys[0]}"].append(difference[keys[0]].low <= gap <= difference[keys[0]].high)
    return {key: float(np.mean(own)) for key, own in hits.items()}


def seconds(task: str, clutter: int = 0) -> float:
    """The CPU time from the plain scores of 1,000 images, each a group of its own, to their intervals."""
    scores = simulate(task, 1000, clutter=clutter, frames=1).finish()
    start, details = time.process_time(), scores.details()
    intervals([get_task(task).statistic(details.arrays, number_groups([own.group for own in details.samples]))])
    return time.process_time() - start


def main(what: str, studies: str = "400", animals: str = "30", *tasks: str) -> None:
    if what == "time":
        start = time.process_time()
        importlib.import_module("scipy.stats")
        print(f"Importing scipy.stats, which Lightning does too: {time.process_time() - start:.2f} s")
        for task, clutter in (("saliency", 0), ("detection", 0), ("detection", 90)):
            print(f"{task}, {clutter} faint boxes an image: {seconds(task, clutter):.2f} s")
        return
    for task in tasks or HEADLINES:
        found = coverage(task, int(studies), int(animals))
        print(f"{task}, {animals} animals:", ", ".join(f"{key} {value:.1%}" for key, value in found.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

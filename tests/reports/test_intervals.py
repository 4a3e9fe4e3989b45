import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import put
from scipy import stats

from visionkit.detection import DetectionMetrics, read_dataset, synthetic
from visionkit.detection.evaluation.measures import statistic
from visionkit.reports.intervals import Interval, Statistic, compare, intervals, with_seed_noise

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def mean_of(values, groups):
    found = Statistic(np.asarray(groups))
    found.add_ratio("mean", np.asarray(values), limits=(-np.inf, np.inf))
    return found


@pytest.mark.parametrize("animals", [6, 40])
def test_the_interval_of_a_mean_is_students_over_the_animals(animals):
    values = np.random.default_rng(0).normal(size=(animals, 1)) + np.random.default_rng(1).normal(size=(animals, 7))
    expected = stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    found = intervals([mean_of(values.ravel(), np.arange(animals).repeat(7))])["mean"]
    assert found == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_one_group_has_no_interval_and_three_lucky_ones_prove_nothing():
    assert not intervals([mean_of([1, 2], [0, 0])])
    always, never = Statistic(np.arange(3)), Statistic(np.arange(3))
    always.add_ratio("recall", np.ones(3))
    never.add_ratio("recall", np.zeros(3))
    assert compare([[always], [never]], [(0, 1)])[1][0]["recall"].low < 0


def test_without_noise_from_the_images_the_seeds_give_welchs_interval():
    first, second = [0.5, 0.6, 0.7], [0.4, 0.45, 0.35]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert with_seed_noise(Interval(0.2, 0.2), first, second) == pytest.approx(expected)


@pytest.mark.parametrize(("animals", "tolerance"), [(6, 1e-9), (60, 0.002)])
def test_a_resamples_map_is_that_of_its_images_repeated(animals, tolerance):
    scorer = runpy.run_path(BENCHMARKS / "intervals.py")["simulate"]("detection", animals)
    weights, metrics = np.random.default_rng(0).integers(4, size=animals), DetectionMetrics(counts=False)
    for position, (sample, (boxes, _)) in enumerate(scorer.gathered()):
        truth, times = {"boxes": sample.boxes, "labels": sample.labels(["sac"])}, weights[position // 5]
        metrics.update([boxes.candidates._asdict()] * times, [truth] * times)
    found = statistic(scorer.finish().details().arrays, np.arange(animals).repeat(5))(weights[None])
    for key in ("map50", "map"):
        assert found[key][0] == pytest.approx(float(metrics.compute()[key]), abs=tolerance)


def test_intervals_cover_the_truth_in_a_small_simulation():
    found = runpy.run_path(BENCHMARKS / "intervals.py")["coverage"]("detection", 25, 20, population=100)
    assert 0.9 <= np.mean(list(found.values())) < 1


def test_planted_mistakes_come_first(cli):
    synthetic.generate(Path("scans"), {"val": 30})
    rng = np.random.default_rng(0)
    results = [
        {"file_name": sample.name, "category_id": 0, "bbox": [a, b, c - a, d - b], "score": rng.uniform(0.5, 0.95)}
        for sample in read_dataset("scans").samples
        for a, b, c, d in (sample.boxes + rng.normal(0, 1, sample.boxes.shape)).tolist()
    ]
    found = runpy.run_path(BENCHMARKS / "wrong_labels.py")["found"]
    assert found(put(Path("found.json"), results), Path("scans"), seed=0, count=6, top=8).total() == 6

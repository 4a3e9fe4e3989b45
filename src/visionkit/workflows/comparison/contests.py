"""The methods that were scored on the same images, and whether their differences exceed the noise."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from visionkit.data.sets import set_key
from visionkit.reports.intervals import Interval, compare, number_groups, with_seed_noise
from visionkit.task import Metric
from visionkit.workflows.comparison.methods import Method
from visionkit.workflows.comparison.scored import Scored

if TYPE_CHECKING:
    import pandas as pd

ALL_PAIRS = 12  # methods, beyond which each is compared with the best one only


@dataclass(eq=False)
class Contest:
    """One set of images, with each method's scores on it: one for each seed."""

    title: str
    entries: dict[Method, list[Scored]] = field(default_factory=dict)
    intervals: dict[Method, dict[str, Interval]] = field(default_factory=dict)
    differences: list[dict[str, Any]] = field(default_factory=list)

    @property
    def first(self) -> Scored:
        return next(iter(self.entries.values()))[0]

    def scores(self, method: Method, pooled: bool = False) -> "pd.DataFrame":
        """A row for each run, or with `pooled` for each seed's folds together."""
        import pandas as pd  # slow to import

        return pd.DataFrame([part.scores for own in self.entries[method] for part in ([own] if pooled else own.parts)])

    def ranked(self, metric: Metric) -> list[Method]:
        """The methods, best first."""
        means = {method: self.scores(method, pooled=True).mean().get(metric.key, np.nan) for method in self.entries}
        return sorted(means, key=lambda method: np.nan_to_num(metric.cost(means[method]), nan=np.inf))

    def resample(self, metrics: Sequence[Metric]) -> None:
        """Find `intervals`, and the `differences` in these metrics, of the methods that have scores per image."""
        methods = [method for method in self.ranked(metrics[0]) if all(own.arrays for own in self.entries[method])]
        if not methods:
            return
        # A run that had no pictures could not merge near-duplicates. The coarsest grouping is the safest.
        scored = [own for method in methods for own in self.entries[method]]
        groups = min((number_groups(own.arrays["group"][own.order]) for own in scored), key=np.max)
        pairs = [(a, b) for a, b in combinations(range(len(methods)), 2) if len(methods) <= ALL_PAIRS or a == 0]
        statistics = [[own.statistic(groups) for own in self.entries[method]] for method in methods]
        intervals, gaps = compare(statistics, pairs)
        self.intervals = dict(zip(methods, intervals, strict=True))
        scores = [self.scores(method, pooled=True) for method in methods]
        for metric in metrics:
            for (a, b), gap in zip(pairs, gaps, strict=True):
                if metric.key in gap:
                    runs = {methods[at].label: scores[at][metric.key].tolist() for at in (a, b)}
                    self.differences.append({"set": self.title, **_difference(metric, gap[metric.key], runs)})


def _difference(metric: Metric, interval: Interval, runs: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    (method, ours), (other, theirs) = runs.items()
    low, high = with_seed_noise(interval, ours, theirs)
    real = low > 0 or high < 0
    better = min(runs, key=lambda label: metric.cost(float(np.mean(runs[label]))))
    seeds = {0: "images", 1: "images, and one method's seeds", 2: "images and seeds"}
    return {
        "metric": metric.key,
        "method": method,
        "versus": other,
        "difference": float(np.mean(ours) - np.mean(theirs)),
        "low": low,
        "high": high,
        "noise": seeds[(len(ours) > 1) + (len(theirs) > 1)],
        "exceeds_noise": real,
        "better": better if real else None,
    }


def find_contests(methods: Sequence[Method]) -> list[Contest]:
    """Each distinct set of images, under a title of its own."""
    contests: list[Contest] = []
    for method in methods:
        for scored in method.scored:
            key = set_key(scored.title)
            fitting = (
                contest
                for contest in sorted(contests, key=lambda contest: set_key(contest.title) != key)
                if not any(own.run == scored.run for own in contest.entries.get(method, ()))
                and all(scored.same_images(own[0]) for own in contest.entries.values())
            )
            if not (contest := next(fitting, None)):
                contests.append(contest := Contest(scored.title))
            contest.entries.setdefault(method, []).append(scored)
    for contest in contests:
        if (split := contest.first.metrics["split"]) in ("train", "val"):
            contest.title += f" {split}"
    for detail in (lambda own: f"({own.first.metrics['images']} images)", lambda own: f"#{contests.index(own) + 1}"):
        uses = Counter(contest.title.casefold() for contest in contests)
        for contest in contests:
            if uses[contest.title.casefold()] > 1:
                contest.title += f" {detail(contest)}"
    return contests

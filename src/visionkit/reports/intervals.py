"""95% intervals of scores and of their differences, from a bootstrap over groups of images."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]
LEVEL, RESAMPLES = 0.95, 1000
_BATCH = 2_000_000  # group weights in memory at once


class Interval(NamedTuple):
    low: float
    high: float


@dataclass
class Statistic:
    """A set's scores as a function of how often each of its groups is drawn.

    `labels` (N,) numbers each image's group from 0. A score is the ratio of two sums over the groups, or comes from
    one of the `functions`, which take the groups' weights (B, G) and return named scores (B,).
    """

    labels: np.ndarray
    ratios: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    functions: list[Callable[[np.ndarray], Arrays]] = field(default_factory=list)
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def groups(self) -> int:
        return int(self.labels.max()) + 1

    def groups_with(self, score: str) -> int:
        """How many groups hold what a score measures, and so tell anything about it."""
        return int(np.count_nonzero(self.ratios[score][1])) if score in self.ratios else self.groups

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(N, ...) values of the images → (G, ...) sums of the groups."""
        sums = np.zeros((self.groups, *values.shape[1:]))
        np.add.at(sums, self.labels, values.astype(float))
        return sums

    def add_ratio(
        self, name: str, top: np.ndarray, bottom: np.ndarray | None = None, limits: tuple[float, float] = (0, 1)
    ) -> None:
        """Add the score sum(top) / sum(bottom) over the images, which is the mean of `top` by default."""
        self.ratios[name] = self.sums(top), self.sums(np.ones(len(top)) if bottom is None else bottom)
        self.limits[name] = limits

    def __call__(self, weights: np.ndarray) -> Arrays:
        """A score is NaN in a resample that lacks what it measures, such as empty images."""
        with np.errstate(invalid="ignore"):
            scores = {name: weights @ top / (weights @ bottom) for name, (top, bottom) in self.ratios.items()}
            return {key: own for function in self.functions for key, own in function(weights).items()} | scores

    def scores(self) -> dict[str, float]:
        return {name: float(np.nan_to_num(own[0])) for name, own in self(np.ones((1, self.groups))).items()}


def number_groups(names: Sequence[str] | np.ndarray) -> np.ndarray:
    """Groups numbered in order of appearance, so that the resamples do not depend on their names."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def intervals(runs: Sequence[Statistic]) -> dict[str, Interval]:
    """The interval of each score, as a mean over runs on the same images. One group alone gives none."""
    return compare([runs], [], _shared_scores(runs))[0][0]


def compare(
    methods: Sequence[Sequence[Statistic]], pairs: Sequence[tuple[int, int]], keys: Sequence[str] | None = None
) -> tuple[list[dict[str, Interval]], list[dict[str, Interval]]]:
    """The intervals of each method's scores, and of the first less the second of each pair of methods.

    A method is the mean of its runs. All are scored on the same resamples, so what they share of the noise cancels.
    """
    first = methods[0][0]
    if first.groups < 2:
        return [{} for _ in methods], [{} for _ in pairs]
    keys = keys or _shared_scores([run for runs in methods for run in runs])

    def table(weights: np.ndarray) -> np.ndarray:
        """(method, score, resample)."""
        scores = [[run(weights) for run in runs] for runs in methods]
        return np.array([np.mean([[run[key] for key in keys] for run in runs], 0) for runs in scores])

    whole = np.nan_to_num(table(np.ones((1, first.groups))))

    def with_differences(weights: np.ndarray) -> np.ndarray:
        means = table(weights)
        means = np.where(np.isnan(means), whole, means)
        return np.array([*means, *(means[a] - means[b] for a, b in pairs)])

    low, high, error = _bootstrap(with_differences, first.groups)
    centres = with_differences(np.ones((1, first.groups)))[..., 0]
    rows = [
        {key: _Estimate(*(own[row, at] for own in (centres, low, high, error))) for at, key in enumerate(keys)}
        for row in range(len(centres))
    ]
    own = [{key: _of_score(rows[at][key], runs[0], key) for key in keys} for at, runs in enumerate(methods)]
    gaps: list[dict[str, Interval]] = [{} for _ in pairs]
    for (a, b), row, found in zip(pairs, rows[len(methods) :], gaps, strict=True):
        for key, gap in row.items():
            found[key] = gap.widened(max(methods[at][0].groups_with(key) for at in (a, b)))
            if gap.value and np.isclose(gap.low, gap.high):  # the same in each group, which few groups may be by luck
                found[key] = Interval(own[a][key].low - own[b][key].high, own[a][key].high - own[b][key].low)
    return own, gaps


class _Estimate(NamedTuple):
    """A value with its percentile interval and its standard error."""

    value: float
    low: float
    high: float
    error: float

    def widened(self, groups: int) -> Interval:
        """A bootstrap of few groups is too narrow, by the factor that parts Student's interval from the normal one."""
        below, above = max(self.value - self.low, 0), max(self.high - self.value, 0)
        factor = _critical_value(groups) / _critical_value(10**9)
        return Interval(float(self.value - factor * below), float(self.value + factor * above))


@cache
def _critical_value(groups: int) -> float:
    from scipy import stats  # slow to import

    groups = max(groups, 2)
    return float(np.sqrt(groups / (groups - 1)) * stats.t.ppf((1 + LEVEL) / 2, groups - 1))


def _of_score(estimate: _Estimate, statistic: Statistic, key: str) -> Interval:
    from scipy import special, stats

    value, groups, limits = estimate.value, statistic.groups_with(key), statistic.limits.get(key, (0, 1))
    if groups < 2 and limits == (0, 1):
        return Interval(0.0, 1.0)
    if limits == (0, 1) and np.isclose(value, limits, rtol=0, atol=1e-9).any():  # and so is every resample
        return Interval(*map(float, stats.binomtest(round(value) * groups, groups).proportion_ci(LEVEL)))
    if limits == (0, 1) and key in statistic.ratios:  # near 0 or 1, percentiles cover too rarely, and log-odds do not
        margin = _critical_value(groups) * estimate.error / (value * (1 - value))
        low, high = special.expit(special.logit(value) + np.array([-margin, margin])).tolist()
        return Interval(min(low, float(value)), max(high, float(value)))
    return Interval(*np.clip(estimate.widened(groups), *limits).tolist())


def _shared_scores(runs: Sequence[Statistic]) -> list[str]:
    scores = [run.scores() for run in runs]
    return [key for key in scores[0] if all(key in own for own in scores)]


def _bootstrap(function: Callable[[np.ndarray], np.ndarray], groups: int) -> tuple[np.ndarray, ...]:
    """The percentile bounds and the standard error of a function from group weights (B, G) to values (..., B)."""
    from scipy import stats

    def statistic(drawn: np.ndarray, axis: int) -> np.ndarray:
        weights = np.array([np.bincount(row, minlength=groups) for row in np.atleast_2d(drawn)], float)
        values = function(weights)
        return values if drawn.ndim > 1 else values[..., 0]

    with warnings.catch_warnings(action="ignore"):  # about scores that are the same in every resample
        result = stats.bootstrap(
            (np.arange(groups),),
            statistic,
            n_resamples=RESAMPLES,
            batch=max(min(_BATCH // groups, 250), 1),
            confidence_level=LEVEL,
            method="percentile",
            rng=np.random.default_rng(0),
        )
    return *result.confidence_interval, result.standard_error


def with_seed_noise(interval: Interval, first: Sequence[float], second: Sequence[float]) -> Interval:
    """Widen the interval of a difference between two methods by the spread of their runs' scores.

    That part is Welch's interval. The two kinds of noise are independent, so their squares add.
    """
    from scipy import stats

    repeated = [scores for scores in (first, second) if np.ptp(scores) > 0]
    if not repeated:
        return interval
    test = stats.ttest_ind(*repeated, equal_var=False) if len(repeated) == 2 else stats.ttest_1samp(repeated[0], 0)
    margin, difference = np.ptp(test.confidence_interval(LEVEL)) / 2, np.mean(first) - np.mean(second)
    below, above = np.hypot([difference - interval.low, interval.high - difference], margin)
    return Interval(float(difference - below), float(difference + above))

"""A comparison's tables: the one for a paper, the intervals and differences, and all the plain numbers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from visionkit.data.sets import set_key
from visionkit.reports.tables import Best, Column, Second
from visionkit.task import Metric
from visionkit.workflows.comparison.contests import Contest
from visionkit.workflows.comparison.methods import Method
from visionkit.workflows.results import interval_text

Row = dict[Any, Any]


@dataclass
class Tables:
    """The chosen methods, contests and metrics, each in the chosen order."""

    methods: Sequence[Method]
    contests: Sequence[Contest]
    metrics: Sequence[Metric]
    digits: int = 3

    def paper(self, pooled: bool = False) -> list[Row]:
        """A row for each method, and a group of columns for each set. `pooled` gives the out-of-fold scores."""
        contests = [own for own in self.contests if not pooled or any(x[0].folds for x in own.entries.values())]
        rows: dict[str, Row] = {method.label: {} for method in self.methods}
        columns = []
        for contest in contests:
            scores = {method.label: contest.scores(method, pooled) for method in contest.entries}
            published = dict(_published(contest))
            for metric in self.metrics:
                if cells := self._cells(metric, {x: own[metric.key] for x, own in scores.items() if metric.key in own}):
                    columns.append(column := _column(contest, metric))
                    figures = {label: own[metric.key] for label, own in published.items() if metric.key in own}
                    for label, text in (cells | {label: self._text(x) for label, x in figures.items()}).items():
                        rows.setdefault(label, {})[column] = text
        for method in self.methods:
            for key, value in _published_row(method).items() if not pooled else ():
                title = next((metric.title for metric in self.metrics if metric.key == key), key)
                columns.append(column := Column("Published", title))
                rows[method.label][column] = self._text(value)
        return [
            {"Method": label} | {column: own.get(column) for column in columns} for label, own in rows.items() if own
        ]

    def intervals(self) -> list[Row]:
        rows = []
        for method in self.methods:
            row: Row = {"Method": method.label}
            for contest in self.contests:
                for metric in self.metrics:
                    if any(metric.key in own for own in contest.intervals.values()):
                        interval = contest.intervals.get(method, {}).get(metric.key)
                        row[_column(contest, metric)] = interval_text(interval, self.digits)
            rows.append(row)
        return [row for row in rows if any(row[column] for column in row if column != "Method")]

    def differences(self, metrics: Sequence[Metric]) -> list[Row]:
        return [
            {
                "set": row["set"],
                "metric": f"{metric.title} per {metric.unit}" if metric.unit else metric.title,
                "A": row["method"],
                "B": row["versus"],
                "A - B": f"{row['difference']:+.{self.digits}f}",
                "95% interval": interval_text((row["low"], row["high"]), self.digits),
                "verdict": Best(f"{'A' if row['better'] == row['method'] else 'B'} is better")
                if row["exceeds_noise"]
                else "within the noise",
                "noise of": row["noise"],
            }
            for metric in metrics
            for contest in self.contests
            for row in contest.differences
            if row["metric"] == metric.key
        ]

    def numbers(self) -> list[Row]:
        """A row for each set and method, with every measure."""
        settings = dict.fromkeys(key for method in self.methods for key in method.shown)
        rows = []
        for contest in self.contests:
            for method, scored in contest.entries.items():
                row: Row = {"set": contest.title, "method": method.label, **{k: method.shown.get(k) for k in settings}}
                row |= {key: scored[0].metrics.get(key) for key in ("split", "images", "groups")}
                row |= {"seeds": len(scored)} | ({"folds": len(scored[0].folds)} if scored[0].folds else {})
                pooled, intervals = contest.scores(method, pooled=True).mean(), contest.intervals.get(method, {})
                scores = contest.scores(method)
                for key, own in ((str(column), scores[column]) for column in scores.columns):
                    row |= {key: float(own.mean()), f"{key}_std": float(own.std()) if own.count() > 1 else None}
                    if scored[0].folds and key in pooled:
                        row[f"{key}_pooled"] = float(pooled[key])
                    if key in intervals:
                        row[f"{key}_low"], row[f"{key}_high"] = intervals[key]
                rows.append(row | {f"published {key}": value for key, value in _published_row(method).items()})
            for label, figures in _published(contest):
                images = contest.first.metrics["images"]
                rows.append({"set": contest.title, "method": label, "split": "test", "images": images, **figures})
        return rows

    def _text(self, value: float) -> str:
        return f"{value:z.{self.digits}f}"

    def _cells(self, metric: Metric, scores: Mapping[str, Any]) -> dict[str, str]:
        """Means that are printed alike share their rank."""
        costs = {label: metric.cost(float(self._text(own.mean()))) for label, own in scores.items()}
        marks = dict(zip(sorted(set(costs.values())), (Best, Second), strict=False)) if len(scores) > 1 else {}
        return {
            label: marks.get(costs[label], str)(
                self._text(own.mean()) + (f" ± {self._text(own.std())}" if own.count() > 1 else "")
            )
            for label, own in scores.items()
        }


def _column(contest: Contest, metric: Metric) -> Column:
    heading = f"{contest.title}, per {metric.unit}" if metric.unit else contest.title
    return Column(heading, f"{metric.title} {metric.arrow}".rstrip())


def _published_row(method: Method) -> dict[str, float]:
    """The paper's figures for the row of its table that the method repeats."""
    return method.scored[0].config.get("published") or {}


def _published(contest: Contest) -> Iterator[tuple[str, dict[str, float]]]:
    """Published figures for a test set, if it and each run's training data have the protocol's numbers of images."""
    scored = [own for entry in contest.entries.values() for own in entry]
    protocol = next((found for own in scored if (found := own.config.get("dataset", {}).get("published"))), None)
    if not protocol:
        return
    for path in (path for own in scored if (path := own.run.dir / "split.json").exists()):
        split = json.loads(path.read_bytes())
        if len(split["train"]) + len(split["val"]) != protocol["train_images"]:
            return
    for name, entry in protocol["sets"].items():
        if set_key(name) == set_key(contest.first.title) and contest.first.metrics["images"] in entry["images"]:
            for label, figures in entry["methods"].items():
                yield f"{label} (published)", dict(zip(protocol["metrics"], figures, strict=True))

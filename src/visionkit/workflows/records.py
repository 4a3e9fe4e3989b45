"""`visionkit score` against a farm's records: how often the verdict was right, and how near the total was."""

import base64
import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from visionkit.config.compose import Config
from visionkit.data.records import Record, match_animals, read_records
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import existing, replacing, write_json
from visionkit.reports.pages import Section, write_page
from visionkit.reports.tables import write_csv
from visionkit.reports.terminal import say, show_table
from visionkit.workflows.results import interval_text
from visionkit.workflows.runs import Run

_Row = dict[str, Any]
NOTES = (
    "Sensitivity and specificity are over the animals that got a positive or negative verdict. “Of all” counts an "
    "unsure or unusable verdict as wrong. The 95% intervals in brackets are exact (Clopper-Pearson).",
    "The count error is the total less the litter size, over the pregnant animals with a recorded litter and a whole, "
    "usable scan. Sacs that are lost before birth add to it.",
)
_TITLES = {
    "sensitivity_all": "Sensitivity of all",
    "specificity_all": "Specificity of all",
    "litters": "Litters compared",
    "count_mae": "Mean absolute count error",
    "count_bias": "Mean count error",
    "agreement_low": "Lower limit of agreement",
    "agreement_high": "Upper limit of agreement",
}


def score_records(config: Config, run: Run) -> None:
    """Write animals.csv, bland_altman.png, report.html and metrics.json."""
    for key in ("split", "split_from", "group", "threshold"):
        if config[key] not in (None, "auto"):
            raise VisionkitError(f"Scoring against records takes no {key}=. It uses the verdicts that predict wrote.")
    path = Path(config["labels"])
    records, answers = read_records(path), _read_answers(Path(config["predictions"]))
    rows = _join(records, answers, path)
    scored = [row for row in rows if row["verdict"] and row["pregnant"] is not None]
    counted = [row for row in scored if row["error"] is not None]
    one_sided = {
        "only_in_records": [row["animal"] for row in rows if not row["verdict"]],
        "only_in_predictions": [row["group"] for row in rows if row["animal"] is None],
        "without_outcome": [row["animal"] for row in rows if row["animal"] and row["pregnant"] is None],
    }
    metrics = _measure(scored, np.array([row["error"] for row in counted], float))
    lists = [f"Columns read: {', '.join(f'“{text}” as {key}' for key, text in records.headings.items())}"]
    lists += [f"{_title(key)}: {', '.join(names)}" for key, names in one_sided.items() if names]

    config["task"] = "detection"
    run.save_config(config)
    write_csv(run.dir / "animals.csv", rows)
    table = _scores_table(metrics)
    sections = [Section("Scores", [*NOTES, *lists], table)]
    if counted:
        _write_bland_altman(run.dir / "bland_altman.png", counted, metrics)
        plot = base64.b64encode((run.dir / "bland_altman.png").read_bytes()).decode()
        sections.append(Section("Bland-Altman plot of the total against the litter size", charts=[plot]))
    sections.append(Section("Animals", table=[_shown(row) for row in rows[:2000]]))
    write_page(run.dir / "report.html", f"Predictions against {path.name}", sections)
    write_json(run.dir / "metrics.json", metrics | one_sided)
    show_table(table)
    say(*(line if len(line) < 500 else f"{line[:500]}…" for line in lists), f"See {run.dir / 'report.html'}")


def _title(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " ").capitalize())


def _scores_table(metrics: dict[str, Any]) -> list[_Row]:
    rows = []
    for key, value in metrics.items():
        if key not in ("split", "intervals"):
            text = "no such animals" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
            interval = interval_text(metrics["intervals"].get(key), 2)
            rows.append({"Measure": _title(key), "Value": f"{text} ({interval})" if interval else text})
    return rows


def _shown(row: _Row) -> _Row:
    """An animal's row, narrow enough for a phone."""
    recorded = {True: row["litter"] or "yes", False: "no", None: None}[row["pregnant"]]
    shown = {"Animal": row["animal"] or row["group"], "Litter": recorded}
    return shown | {key.capitalize(): row[key] for key in ("verdict", "total", "error")}


def _read_answers(predictions: Path) -> dict[str, tuple[str, int | None]]:
    """Each group's verdict, and its total if its files were whole. A count can stand in for both."""
    path = existing(predictions / "groups.csv" if predictions.is_dir() else predictions)
    answers: dict[str, tuple[str, int | None]] = {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                total = None if row.get("complete") == "False" else int(row.get("total") or row["count"])
                verdict = row.get("verdict") or ("positive" if total else "negative")
                answers[row["group"].removeprefix("'")] = verdict, total
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise FileError(path, "is not a groups.csv as `visionkit predict` writes it") from error
    return answers


def _join(records: Sequence[Record], answers: dict[str, tuple[str, int | None]], path: Path) -> list[_Row]:
    """A row for each animal on either side."""
    pairs, owners, rows = match_animals((record.animal for record in records), answers), dict[str, str](), []
    if not pairs:
        raise FileError(
            path,
            f"names none of the predicted animals: it has '{records[0].animal}', and they have "
            f"'{next(iter(answers), '')}'. Predict with a group= that gives the records' names",
        )
    for owner, (group, *more) in pairs.items():
        if more:
            raise FileError(path, f"has {owner}, which fits {group} and {more[0]}. Predict with group= to join them")
        if owners.setdefault(group, owner) != owner:
            raise FileError(path, f"has {owners[group]} and {owner}, which both fit {group}. Keep one row per animal")
    both = [(*record, pairs.get(record.animal, [None])[0]) for record in records]
    for animal, pregnant, litter, name in [*both, *((None, None, None, own) for own in answers if own not in owners)]:
        verdict, total = (None, None) if name is None else answers[name]
        error = total - litter if total is not None and litter and verdict != "unusable" else None
        row = {"animal": animal, "group": name, "pregnant": pregnant, "verdict": verdict}
        rows.append(row | {"litter": litter, "total": total, "error": error})
    return rows


def _measure(rows: Sequence[_Row], errors: np.ndarray) -> dict[str, Any]:
    from scipy import stats  # slow to import

    cases = Counter((row["pregnant"], row["verdict"]) for row in rows)
    metrics: dict[str, Any] = {"split": "records", "animals": len(rows)}
    intervals = {}
    for name, truth, right, wrong in (
        ("sensitivity", True, "positive", "negative"),
        ("specificity", False, "negative", "positive"),
    ):
        hits, every = cases[truth, right], sum(row["pregnant"] is truth for row in rows)
        for key, tries in ((name, hits + cases[truth, wrong]), (f"{name}_all", every)):
            metrics[key] = hits / tries if tries else None
            if tries:
                intervals[key] = list(map(float, stats.binomtest(hits, tries).proportion_ci(method="exact")))
        metrics |= {f"true_{right}": hits, f"false_{wrong}": cases[truth, wrong]}
    metrics |= {verdict: cases[True, verdict] + cases[False, verdict] for verdict in ("unsure", "unusable")}
    metrics |= {"litters": len(errors), "count_mae": None, "count_bias": None}
    if len(errors):
        metrics |= {"count_mae": float(np.abs(errors).mean()), "count_bias": float(errors.mean())}
    if len(errors) > 1:
        bias, spread = metrics["count_bias"], float(errors.std(ddof=1))
        margin = float(stats.t.ppf(0.975, len(errors) - 1) * spread / len(errors) ** 0.5)
        intervals["count_bias"] = [bias - margin, bias + margin]
        metrics |= {"agreement_low": bias - 1.96 * spread, "agreement_high": bias + 1.96 * spread}
    return metrics | {"intervals": intervals}


def _write_bland_altman(path: Path, rows: Sequence[_Row], metrics: dict[str, Any]) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((4.8, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Mean of total and litter size", "ylabel": "Total − litter size"})
    points = Counter(((row["total"] + row["litter"]) / 2, row["error"]) for row in rows)
    means, errors = zip(*points, strict=True)
    axes.scatter(means, errors, s=[24 * animals for animals in points.values()], alpha=0.7)
    axes.axhline(metrics["count_bias"], color="C1", label=f"Bias {metrics['count_bias']:+.1f}")
    if "agreement_low" in metrics:
        low, high = metrics["agreement_low"], metrics["agreement_high"]
        axes.axhline(low, color="C1", linestyle="--", label=f"95% limits {low:+.1f} to {high:+.1f}")
        axes.axhline(high, color="C1", linestyle="--")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, fontsize=8, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=160)

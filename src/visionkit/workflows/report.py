"""`visionkit report`: a paper's tables and figures for all the runs under a folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import OUTPUT_MARKER, existing, write_text
from visionkit.reports.pages import Section, write_page
from visionkit.reports.tables import Column, Rows, columns_of, latex, markdown, write_csv
from visionkit.reports.terminal import say, show_table
from visionkit.task import Metric
from visionkit.tasks import get_task
from visionkit.workflows.comparison.contests import find_contests
from visionkit.workflows.comparison.figures import holds, learning_charts, write_figures
from visionkit.workflows.comparison.methods import find_methods
from visionkit.workflows.comparison.tables import Tables
from visionkit.workflows.folders import claim
from visionkit.workflows.launch import failure
from visionkit.workflows.runs import Run

SPREAD = "Each figure is the mean ± the sample standard deviation over the seeds and folds."
MARKS = "Among methods on the same images, the best is in bold and the second is marked."
PUBLISHED = "Published figures are their authors', on their own data and training. They were not measured here."
POOLED = "Each image is scored by the fold's model that has not seen it, and all images are scored together."
INTERVALS = "A bootstrap over the groups of images gives these. In a cross-validation they are the pooled scores'."
PAIRS = (
    "Both methods are scored on the same resamples of the groups. With one seed of a method, the noise of its "
    "training is unknown and left out. Of twenty differences that are only noise, one is expected to exceed it."
)


@dataclass
class Choices:
    """What to show, in this order. An empty list means all, or the usual. `names` renames any of them."""

    metrics: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    sets: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    digits: int = 3


def report(
    *overrides: str,
    runs: str | Path | None = None,
    metrics: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    sets: Sequence[str] | None = None,
    images: Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    digits: int | None = None,
    output: str | Path | None = None,
) -> Run:
    """Compare the outputs of `train`, `evaluate` and `score` under `runs`, as tables, figures and a page."""
    config = compose("report", Arguments.parse(overrides, {"runs": runs, "digits": digits, "output": output}))
    # Labels hold commas and equals signs, so they do not go through Hydra's grammar.
    given = {"metrics": metrics, "methods": methods, "sets": sets, "images": images, "names": names}
    config |= {key: value for key, value in given.items() if value is not None}
    choices, folder = _choices(config), existing(require(config, "runs", "DIR"))
    found = [Run(marker.parent) for marker in sorted(folder.rglob(OUTPUT_MARKER))]
    found = [run for run in found if _is_scored(run)]
    if not any(run.finished for run in found):
        raise VisionkitError(f"{folder} holds no finished run of train, evaluate or score.")
    comparisons = _compare(found, choices)
    with claim(config) as run:
        run.save_config(config | vars(choices))
        _write(comparisons, found, run.dir, choices.images)
    return run


def write_report(runs: Sequence[Run], folder: Path) -> None:
    """The usual report on these runs."""
    _write(_compare(runs, Choices()), runs, folder, ())


def _is_scored(run: Run) -> bool:
    """A `score` of several methods is only the folder of their runs, and one against records scores no images."""
    if not (run.dir / "config.yaml").exists():
        return False
    command = run.config["command"]
    return command in ("train", "evaluate") or (command == "score" and (run.dir / "details.json").exists())


def _choices(config: Config) -> Choices:
    values: dict[str, Any] = {"names": config["names"] or {}, "digits": config["digits"]}
    if not isinstance(values["names"], Mapping):
        raise VisionkitError("names must map old names to new ones, as in names='{old: new}'.")
    if type(values["digits"]) is not int or not 1 <= values["digits"] <= 8:
        raise VisionkitError(f"digits must be a whole number from 1 to 8, not '{values['digits']}'.")
    values["names"] = {str(old): str(new) for old, new in values["names"].items()}
    for key in (own.name for own in fields(Choices) if own.name not in values):
        listed = [] if config[key] is None else config[key]
        values[key] = list(dict.fromkeys(map(str, listed if isinstance(listed, list | tuple) else [listed])))
    return Choices(**values)


def _compare(runs: Sequence[Run], choices: Choices) -> dict[str, Tables]:
    """Each task's tables. Refuses a choice that nothing answers to."""
    by_task = defaultdict(list)
    for run in runs:
        if run.finished:
            by_task[run.config["task"]].append(run)
    comparisons, names = {}, choices.names
    valid: dict[str, list[str]] = defaultdict(list)

    def chosen(kind: str, items: Mapping[str, Any], usual: Sequence[str] = ()) -> list[Any]:
        """The items by their old or new names."""
        wanted = getattr(choices, kind) or usual or list(items)
        items = {names[name]: item for name, item in items.items() if name in names} | dict(items)
        valid[kind] += items
        return list(dict.fromkeys(items[name] for name in wanted if name in items))

    for name, own in by_task.items():
        task, methods = get_task(name), find_methods(own)
        methods = chosen("methods", {method.label: method for method in methods})
        contests = find_contests(methods)
        contests = chosen("sets", {contest.title: contest for contest in contests})
        keys = {key: key for method in methods for scored in method.scored for x in scored.parts for key in x.scores}
        metrics = [task.metric(key) for key in chosen("metrics", keys, task.paper_metrics)]
        metrics = [metric._replace(title=names.get(metric.key, metric.title)) for metric in metrics]
        for method in methods:
            method.label = names.get(method.label, method.label)
        for contest in contests:
            contest.title = names.get(contest.title, contest.title)
        for labels in ([method.label for method in methods], [contest.title for contest in contests]):
            if len(set(labels)) < len(labels):
                raise VisionkitError(f"names= leaves two called '{max(labels, key=labels.count)}'.")
        if methods and contests and metrics:
            comparisons[name] = Tables(methods, contests, metrics, choices.digits)
    for kind in ("methods", "sets", "metrics"):
        for name in getattr(choices, kind):
            require_choice(kind.removesuffix("s"), name, valid[kind])
    for name in names:
        require_choice("name", name, [own for kind in valid.values() for own in kind])
    for image in choices.images:
        if not any(holds(contest, image) for tables in comparisons.values() for contest in tables.contests):
            raise VisionkitError(f"No run has scored an image named '{image}'. Their per_image.csv lists the names.")
    return comparisons


def _write(comparisons: Mapping[str, Tables], runs: Sequence[Run], folder: Path, images: Sequence[str]) -> None:
    sections, printed = [], []
    for name, tables in comparisons.items():
        task = get_task(name)
        main = next((own for own in tables.metrics if own.key == task.table_metrics[0]), tables.metrics[0])
        for contest in tables.contests:
            contest.resample([main, *(metric for metric in tables.metrics if metric != main)])
        scores = _score_sections(name, tables)
        printed += scores
        sections += scores
        if intervals := tables.intervals():
            sections.append(Section("95% intervals", [INTERVALS], intervals))
        if differences := tables.differences(tables.metrics):
            sections.append(Section("Does a difference exceed the noise?", [PAIRS], differences, sortable=True))
        sections += write_figures(folder / "figures", tables.contests, main, images)
        if charts := learning_charts(tables.methods, ("loss", *task.table_metrics[:2])):
            sections.append(Section("Learning, with one line per run", charts=charts))
        for section in scores:
            _show(section)
        _say_verdicts(tables, main)
    if unfinished := [{"run": run.dir.name, "last error": failure(run)} for run in runs if not run.finished]:
        sections.insert(1, Section("Runs that have not finished, and are left out", table=unfinished))

    write_csv(folder / "table.csv", [row for tables in comparisons.values() for row in tables.numbers()])
    if pairs := [row for tables in comparisons.values() for own in tables.contests for row in own.differences]:
        write_csv(folder / "differences.csv", pairs)
    write_text(folder / "table.md", "\n".join(f"{markdown(own.table)}\n{own.notes[0]}\n" for own in printed))
    write_text(
        folder / "table.tex", "\n".join(f"% {own.notes[0].replace('±', '+-')}\n{latex(own.table)}" for own in printed)
    )
    write_page(folder / "report.html", "Comparison of runs", sections)
    say(f"See {folder / 'report.html'}")


def _score_sections(task: str, tables: Tables) -> list[Section]:
    """Each section's first note holds no user's text."""
    table = tables.paper()
    published = any("published" in str(text).lower() for row in table for text in (row["Method"], *row))
    spread = any("±" in str(text) for row in table for text in row.values())
    notes = [" ".join(note for note, applies in ((SPREAD, spread), (MARKS, True), (PUBLISHED, published)) if applies)]
    for contest in tables.contests:
        runs = {len(own) * len(own[0].parts) for own in contest.entries.values()}
        count = "/".join(map(str, sorted(runs)))
        notes.append(f"{contest.title}: {contest.first.metrics['images']} images, and {count} run(s) of each method.")
        for method, (first, *_) in contest.entries.items():
            if not first.arrays:
                notes.append(f"{method.label} has no scores per image, and so no intervals. Score it again for them.")
            elif first.folds and len(first.folds) < (folds := first.config["dataset"]["folds"]):
                notes.append(f"{method.label} has only {len(first.folds)} of its {folds} folds.")
    sections = [Section(f"Scores: {task}", list(dict.fromkeys(notes)), table)]
    if pooled := tables.paper(pooled=True):
        sections.append(Section("Pooled out-of-fold scores", [POOLED], pooled))
    return sections


def _show(section: Section) -> None:
    """A terminal is narrow, so each group of columns gets a table of its own."""
    headings = dict.fromkeys(column.heading for column in columns_of(section.table) if isinstance(column, Column))
    for heading in headings:
        rows: Rows = [
            {"Method": row["Method"]} | {key.name: text for key, text in row.items() if key[0] == heading and text}
            for row in section.table
        ]
        say(f"{section.title}, {heading}")
        show_table([row for row in rows if len(row) > 1])


def _say_verdicts(tables: Tables, metric: Metric) -> None:
    for contest in tables.contests:
        if row := next((row for row in contest.differences if row["metric"] == metric.key), None):
            verdict = "exceeds" if row["exceeds_noise"] else "is within"
            gap = f"{abs(row['difference']):.{tables.digits}f} in {metric.title}"
            say(f"{contest.title}: {row['method']} and {row['versus']} differ by {gap}, which {verdict} the noise.")

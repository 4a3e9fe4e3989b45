"""Sweeps: planning the jobs, and running each in a fresh process from its saved config."""

import copy
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from visionkit.config.arguments import Arguments, sweep_values
from visionkit.config.compose import Config, compose, flatten, require, set_key
from visionkit.errors import VisionkitError
from visionkit.media.files import existing, write_json
from visionkit.reports.terminal import say
from visionkit.workflows.launch import failure, refuse_outside_ranks, run_jobs
from visionkit.workflows.runs import Run, create_run

MAX_JOBS = 10_000


@dataclass(frozen=True)
class Sweep(Run):
    """A folder of runs."""

    @property
    def runs(self) -> list[Run]:
        return [Run(self.dir / name) for name in self._read("sweep.json")["jobs"]]

    @property
    def failed(self) -> list[Run]:
        """The runs that have not finished."""
        return [run for run in self.runs if not run.finished]


def plan(arguments: Arguments, named: bool = True) -> dict[str, Config]:
    """Each job's config under a name of its own. A plain run is the one job "".

    The jobs are the combinations of the values on the command line (with -m), the experiment's `grid`, and its `rows`.
    `named` is whether the user chose the experiment.
    """
    jobs: dict[str, Config] = {}
    for chosen in _combinations(arguments.values if arguments.multirun else {}):
        base = arguments.with_values(chosen)
        config = compose("train", base)
        grid = {key: _text(values) for key, values in config["grid"].items() if key not in arguments.values}
        for point, (row, entry) in itertools.product(_combinations(grid), (config["rows"] or {None: {}}).items()):
            own = dict(text.split("=", 1) for text in entry.get("overrides", ()))
            if clash := own.keys() & arguments.values.keys():
                raise VisionkitError(f"{min(clash)} is what this table varies, so it cannot be set too.")
            values = {key: text for key, text in grid.items() if key not in point} | point | own
            job = compose("train", base.with_values(values)) if values else copy.deepcopy(config)
            if job["init"]:
                from visionkit.workflows.init import adopt_architecture  # which loads torch

                adopt_architecture(job, {key.lstrip("+") for key in base.values | values}, named)
            label = ",".join([*filter(None, [row]), *(f"{key}={text}" for key, text in (chosen | point).items())])
            name = f"{len(jobs):02}_{re.sub(r'[^A-Za-z0-9_.=,+-]+', '_', label)[:80]}".rstrip("_")
            jobs[name] = _finish(job | {"rows": {}, "grid": {}, "row": row, "published": entry.get("published")}, base)
    is_sweep = arguments.multirun or config["rows"] or config["grid"]
    return jobs if is_sweep else {"": jobs.popitem()[1]}


def _text(values: object) -> str:
    return (
        ",".join("null" if value is None else str(value) for value in values)
        if isinstance(values, list)
        else str(values)
    )


def _combinations(values: dict[str, str]) -> list[dict[str, str]]:
    axes = {key: own for key, text in values.items() if len(own := sweep_values(key, text)) > 1}
    # Seeds change slowest, so that a sweep that is cut short has every setting at least once.
    keys = sorted(axes, key=lambda key: key != "seed")
    combinations = list(itertools.islice(itertools.product(*(axes[key] for key in keys)), MAX_JOBS + 1))
    if len(combinations) > MAX_JOBS:
        raise VisionkitError(f"The sweep has more than {MAX_JOBS:,} jobs.")
    return [dict(zip(keys, combination, strict=True)) for combination in combinations]


def _finish(config: Config, arguments: Arguments) -> Config:
    existing(require(config, "dataset.root", "DIR"))
    require(config, "task", "saliency|detection")
    settle_length(config, arguments.values)
    refuse_outside_ranks(config)
    return config


def settle_length(config: Config, typed: Iterable[str]) -> None:
    """A length that is typed in epochs, steps or minutes replaces the config's in the other units."""
    unlimited = {"trainer.max_epochs": -1, "trainer.max_steps": -1, "minutes": None}
    values = flatten(config)
    limited = {key for key, off in unlimited.items() if values.get(key, off) not in (off, None)}
    # An experiment that gives steps or minutes still inherits a number of epochs.
    chosen = limited & {key.lstrip("+") for key in typed} or limited - {"trainer.max_epochs"} or limited
    for key in limited - chosen:
        set_key(config, key, unlimited[key])
    if config["row"] and config["minutes"]:
        raise VisionkitError(
            "The rows of a table get equal steps, so minutes= does not apply. Set trainer.max_epochs=."
        )


def create_sweep(jobs: dict[str, Config]) -> Sweep:
    first = next(iter(jobs.values()))
    folder = create_run({"command": "sweep", "experiments": first.get("experiments"), "output": first["output"]}).dir
    for name, config in jobs.items():
        create_run(config | {"output": str(folder / name)})
    write_json(folder / "sweep.json", {"jobs": list(jobs)})
    return Sweep(folder)


def run_sweep(sweep: Sweep, at_once: int) -> Sweep:
    """Run or resume the jobs that have not finished, then write the sweep's report."""
    from visionkit.workflows.report import write_report

    waiting = sweep.failed
    say(f"{sweep.dir}: {len(waiting)} of {len(sweep.runs)} jobs to run. Each writes its progress to its log.txt.")
    for position, run in enumerate(run_jobs(waiting, at_once), 1):
        say(f"[{position}/{len(waiting)}] {run.dir.name}: {'finished' if run.finished else 'failed'}")
    if len(sweep.failed) < len(sweep.runs):
        write_report(sweep.runs, sweep.dir)
    if sweep.failed:
        say(f"{len(sweep.failed)} job(s) failed:", *(f"  {run.dir.name}: {failure(run)}" for run in sweep.failed))
        say(f"To try them again: visionkit train resume={sweep.dir}")
    return sweep

"""`visionkit train`: one run, a sweep of runs, or the rest of either."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig

from visionkit.config.arguments import Arguments, to_text
from visionkit.config.compose import compose_in, config_folder, hydra_app
from visionkit.config.keys import Config
from visionkit.errors import VisionkitError
from visionkit.media.files import existing
from visionkit.reports.terminal import say
from visionkit.workflows.datasets import NAMING_KEYS, with_experiment
from visionkit.workflows.folders import claim, reclaim
from visionkit.workflows.launch import failure, needs_workers, run_apart
from visionkit.workflows.launchers import launcher_for
from visionkit.workflows.plan import current_config, finish, grid_of
from visionkit.workflows.ranks import outside_ranks
from visionkit.workflows.resume import has_work, resumed_config
from visionkit.workflows.runs import Run, Sweep
from visionkit.workflows.sweeps import hydra_settings, launch, resume_sweep, start_sweep

Group = str | Mapping[str, Any] | None  # the name of a file in that config group, or some of its settings


def train(
    *overrides: str,
    experiments: str | Path | None = None,
    dataset: Group = None,
    model: Group | type = None,
    loss: Group | type = None,
    augmentation: Group | type = None,
    optimizer: Group | type = None,
    scheduler: Group | type = None,
    trainer: Group = None,
    callbacks: Group | Sequence[str] = None,
    logger: Group | Sequence[str] = None,
    launcher: Group = None,
    pipeline: Mapping[str, Any] | None = None,
    task: Literal["detection", "saliency"] | None = None,
    minutes: float | None = None,
    size: int | None = None,
    batch_size: int | None = None,
    nominal_batch_size: int | None = None,
    pretrained: bool | str | Path | None = None,
    init: str | Path | None = None,
    code: str | Path | Sequence[str | Path] | None = None,
    resume: str | Path | None = None,
    seed: int | None = None,
    workers: int | None = None,
    cache_mb: int | None = None,
    compile: bool | None = None,
    gradient_checkpointing: bool | None = None,
    jobs: int | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    rows: Mapping[str, Mapping[str, Any]] | None = None,
    name: str | None = None,
    output: str | Path | None = None,
) -> Run:
    """Train a model, as in `train(dataset={"root": Path("scans")}, minutes=10)`.

    The keywords are the config's keys, and `overrides` the command line's `key=value` words. A group takes the name
    of one of its files, or a mapping of its settings. An experiment that sweeps returns a `Sweep`.
    """
    return _train(Arguments.parse(overrides, locals()))


def sweep(
    *overrides: str,
    experiments: str | Path | Sequence[str] | None = None,
    dataset: Group = None,
    model: Group | type | Sequence[str] = None,
    loss: Group | type | Sequence[str] = None,
    augmentation: Group | type | Sequence[str] = None,
    optimizer: Group | type | Sequence[str] = None,
    scheduler: Group | type | Sequence[str] = None,
    trainer: Group = None,
    launcher: Group = None,
    seed: int | Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    batch_size: int | Sequence[int] | None = None,
    minutes: float | Sequence[float] | None = None,
    jobs: int | None = None,
    resume: str | Path | None = None,
    output: str | Path | None = None,
    **others: Any,
) -> Sweep:
    """Train every combination of values, as in `sweep(dataset={"root": "scans"}, seed=[0, 1, 2])`.

    It takes all of `train`'s keywords. A list or a range is swept, and a tuple is one value. A job that fails does
    not stop the others: see `Sweep.failed`.
    """
    keywords = {key: value for key, value in locals().items() if key != "others"}
    result = _train(Arguments.parse(["-m", *overrides], keywords | others))
    if not isinstance(result, Sweep):
        raise VisionkitError(f"{result.dir} is one run, not a sweep.")
    return result


def _train(arguments: Arguments) -> Run:
    started = time.monotonic()
    if "resume" in arguments.keys:
        return _resume(arguments, started)
    named, arguments = not arguments.keys.isdisjoint(NAMING_KEYS), with_experiment(arguments)
    with config_folder(arguments) as folder, hydra_app(folder) as app:
        config, node, overrides = composed = compose_in(folder, "train", arguments)
        sweeps = node["mode"] is not None and node["mode"].name == "MULTIRUN"
        if (
            sweeps
            or arguments.multirun
            or config["rows"]
            or grid_of(config, arguments)
            or node["sweeper"].get("params")
        ):
            if (ranks := outside_ranks()).total > 1:
                raise VisionkitError(f"Start a sweep once, without {ranks.starter}. Each job starts its own ranks.")
            with claim(config) as run:
                return start_sweep(Sweep(run.dir), app, folder, arguments, composed, named)

        with claim(config) as run:
            errors: list[BaseException] = []

            def job(composed: DictConfig) -> None:
                try:
                    own = finish(current_config(composed, arguments), arguments, named)
                    _run(Run(place), own | {"output": config["output"]}, started)
                except VisionkitError as error:  # Hydra would print a line of its own before it
                    errors.append(error)

            place = run.dir.absolute() if node["job"]["chdir"] else run.dir
            overrides += ["hydra.output_subdir=null"] if outside_ranks().rank else []
            app.run(arguments.config_name or "train", job, [*overrides, f"hydra.run.dir={to_text(run.dir)}"])
            if errors:
                raise errors[0]
    return _queue(run, Arguments()) if config["launcher"] else run


def _run(run: Run, config: Config, started: float) -> None:
    if launcher_for(config | {"jobs": 1}, None):
        run.save_config(config)
        (run.dir / "slurm").mkdir(exist_ok=True)  # from now on the folder counts as used
    elif needs_workers(config):
        run_apart(run, config)
    else:
        from visionkit.workflows.fit import fit  # after the arguments are checked, since Lightning is slow to import

        fit(config, run, started)


def _queue(run: Run, changes: Arguments) -> Run:
    """The job takes the folder's lock, so the caller must have released it."""
    launch(run.dir, {run: resumed_config(run, changes)}, changes, {})
    if run.error or not run.finished:
        raise VisionkitError(failure(run))
    return run


def _resume(arguments: Arguments, started: float) -> Run:
    folder = existing(arguments.value("resume") or ".")
    run = Run(folder.parents[1] if folder.name == "last.ckpt" else folder)
    dropped = (
        ["resume", "output"] if Path(arguments.value("output") or "").resolve() == run.dir.resolve() else ["resume"]
    )
    changes = replace(arguments, values={key: text for key, text in arguments.values.items() if key not in dropped})
    if (run.dir / "sweep.json").exists():
        settings = None
        if own := {key: text for key, text in changes.values.items() if key.lstrip("+").startswith("hydra")}:
            with config_folder(changes) as configs, hydra_app(configs):
                settings = hydra_settings(compose_in(configs, "train", Arguments(own)).hydra)
        with reclaim(run):
            return resume_sweep(Sweep(run.dir), changes, settings)
    existing(run.dir / "config.yaml")  # what is no run gets no lock file
    with reclaim(run):
        if not has_work(run, config := resumed_config(run, changes)):
            say(f"{run.dir} has finished. To extend it, give a larger trainer.max_epochs= or minutes=.")
            return run
        if not config["launcher"]:
            _run(run, config, started)
            return run
    return _queue(run, changes)

"""`visionkit train`: one run, a sweep of runs, or the rest of either."""

import time
from pathlib import Path

from visionkit.config.arguments import Arguments, value_of
from visionkit.config.compose import Config, check_values, override
from visionkit.errors import VisionkitError
from visionkit.media.files import existing
from visionkit.reports.terminal import say
from visionkit.workflows.datasets import NAMING_KEYS, with_experiment
from visionkit.workflows.launch import refuse_outside_ranks, run_apart
from visionkit.workflows.runs import Run, create_run, refuse_used, save_config
from visionkit.workflows.sweeps import Sweep, create_sweep, plan, run_sweep, settle_length

# What may change when a run goes on. Anything else would make it another experiment.
_RESUMABLE = (
    "trainer.",
    "launcher",
    "pretrained",
    "init",
    "compile",
    "gradient_checkpointing",
    "minutes",
    "jobs",
    "workers",
    "cache_mb",
    "dataset.root",
    "dataset.labels",
)


def train(*overrides: str) -> Run:
    """Train a model, as in `train("experiments=sacs_lite", "dataset.root=scans")`. Returns `run.dir` and `run.metrics`.

    Given a sweep, this runs it like the command line does, and returns a `Sweep`.
    """
    started, arguments = time.monotonic(), Arguments.parse(overrides)
    if "resume" in arguments.values:
        return _resume(arguments, started)
    jobs = plan(with_experiment(arguments), named=not arguments.values.keys().isdisjoint(NAMING_KEYS))
    config = next(iter(jobs.values()))
    refuse_used(config["output"])
    if "" not in jobs:
        return run_sweep(create_sweep(jobs), config["jobs"])
    return _run(config, started)


def sweep(*overrides: str) -> Sweep:
    """Train every combination of comma-separated values, as in `sweep("dataset.root=scans", "seed=0,1,2")`.

    A job that fails does not stop the others: see `sweep.failed`.
    """
    result = train("-m", *overrides)
    if not isinstance(result, Sweep):
        raise VisionkitError(f"{result.dir} is one run, not a sweep.")
    return result


def _run(config: Config, started: float, run: Run | None = None) -> Run:
    from visionkit.training.hardware import process_count
    from visionkit.workflows.fit import fit  # after the arguments are checked, since Lightning is slow to import

    if process_count(config["trainer"]) > 1 or config["launcher"]:
        return run_apart(run or create_run(config))
    return fit(config, started, run)


def _resume(arguments: Arguments, started: float) -> Run:
    changes = dict(arguments.values)
    folder = existing(value_of("resume", changes.pop("resume")) or ".")
    folder = folder.parents[1] if folder.name == "last.ckpt" else folder
    if "output" in changes and Path(value_of("output", changes["output"])).resolve() == folder.resolve():
        del changes["output"]
    if fixed := [key for key in changes if not key.lstrip("+").startswith(_RESUMABLE)]:
        allowed = ", ".join(key + "*" * key.endswith(".") for key in _RESUMABLE)
        raise VisionkitError(f"{fixed[0]} cannot change when a run goes on. Only these can: {allowed}.")
    is_sweep = (folder / "sweep.json").exists()
    runs = Sweep(folder).runs if is_sweep else [Run(folder)]
    configs = [_changed(run, changes) for run in runs]
    for run, config in zip(runs, configs, strict=True):
        with run.locked():
            if _length(config) != _length(run.config):
                (run.dir / "metrics.json").unlink(missing_ok=True)  # it is no longer finished
            save_config(run, config)
    if is_sweep:
        return run_sweep(Sweep(folder), configs[0]["jobs"])
    if runs[0].finished:
        say(f"{folder} has finished. To extend it, give a larger trainer.max_epochs= or minutes=.")
        return runs[0]
    return _run(configs[0], started, runs[0])


def _length(config: Config) -> tuple[object, ...]:
    return config["minutes"], config["trainer"]["max_epochs"], config["trainer"].get("max_steps")


def _changed(run: Run, changes: dict[str, str]) -> Config:
    config = run.config
    if config["command"] != "train":
        raise VisionkitError(f"{run.dir} is the output of `{config['command']}`, not a training run.")
    began_trained = bool(config["init"])
    override(config, changes)
    if bool(config["init"]) != began_trained:
        raise VisionkitError("When a run goes on, init= can only say where the file that it began from is now.")
    check_values(config)
    if changes.keys() & {"minutes", "trainer.max_epochs", "trainer.max_steps"}:
        settle_length(config, changes)
    if "pretrained" in changes:  # the checkpoint has the weights, but the network is built first
        if bool(config["pretrained"]) != bool(config["model"]["pretrained"]):
            raise VisionkitError("When a run goes on, pretrained= can only say where its backbone's weights are now.")
        config["model"]["pretrained"] = config["pretrained"]
    refuse_outside_ranks(config)
    done = len((run.dir / "history.csv").read_bytes().splitlines()) - 1 if (run.dir / "history.csv").exists() else 0
    if 0 <= config["trainer"]["max_epochs"] < done:
        raise VisionkitError(f"{run.dir} has trained for {done} epochs already. Give a larger trainer.max_epochs=.")
    return config

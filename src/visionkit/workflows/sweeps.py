"""Sweeps, on Hydra's sweepers and launchers.

Where the jobs are known beforehand, each gets its folder and config first. So a mistake in any shows at once, and
`resume=` needs nothing but the folder.
"""

import json
import os
import shutil
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from visionkit.config.arguments import Arguments, to_text
from visionkit.config.compose import Composed, hydra_app
from visionkit.config.keys import Config
from visionkit.config.targets import BUNDLED
from visionkit.errors import VisionkitError
from visionkit.media.files import write_json
from visionkit.reports.terminal import say
from visionkit.workflows.folders import locked
from visionkit.workflows.jobs import Job
from visionkit.workflows.launch import failure
from visionkit.workflows.launchers import GPU_KEYS, is_queue, launcher_for, slots_for
from visionkit.workflows.plan import finish, grid_of, plan
from visionkit.workflows.ranks import ERROR_FILE
from visionkit.workflows.resume import has_work, resumed_config
from visionkit.workflows.runs import Run, Sweep


def start_sweep(sweep: Sweep, app: Any, folder: Path, arguments: Arguments, composed: Composed, named: bool) -> Sweep:
    """`app` is Hydra on the configs in `folder`, and `named` whether the user chose the experiment."""
    first, node = composed.config, composed.hydra
    settings = hydra_settings(node)
    searches = node["runtime"]["choices"]["hydra/sweeper"] != "basic"
    if searches and (first["rows"] or grid_of(first, arguments)):
        raise VisionkitError("grid, rows and dataset.folds need Hydra's basic sweeper.")
    jobs = {} if searches else plan(app, folder, arguments, named)
    configs = list(jobs.values()) or [finish(first, arguments, named)] * node["sweeper"].get("n_jobs", 1)
    launcher = launcher_for(configs[0], settings["launcher"])
    slots = slots_for(launcher, configs)

    sweep.save_config({"command": "sweep", "experiments": first.get("experiments"), "output": first["output"]})
    for name, config in jobs.items():
        Run(sweep.dir / name).save_config(config | {"output": str(sweep.dir / name)})
    write_json(sweep.dir / "sweep.json", {"jobs": list(jobs), "hydra": settings})
    if not searches:
        return resume_sweep(sweep, Arguments(), None)

    overrides = list(composed.overrides)
    if "direction" in node["sweeper"] and "hydra.sweeper.direction" not in arguments.keys:
        overrides.append("hydra.sweeper.direction=maximize")
    kept = Path(shutil.copytree(folder, sweep.dir / ".hydra" / "conf"))  # jobs on other machines compose from it
    say(f"{sweep.dir}: searching. Each job writes its progress to its log.txt.")
    job = Job(sweep.dir.absolute(), Arguments(), slots, search=(arguments, named))
    _multirun(kept, arguments.config_name or "train", job, launcher, overrides)
    return _conclude(sweep)


def hydra_settings(node: Config) -> Config:
    """What a sweep keeps of Hydra's own config, for its jobs and for a resume."""
    basic = node["runtime"]["choices"]["hydra/launcher"] == "basic"
    return {
        "launcher": None if basic else node["launcher"],
        "callbacks": node["callbacks"],
        "env": node["job"]["env_set"],
    }


def resume_sweep(sweep: Sweep, changes: Arguments, settings: Config | None) -> Sweep:
    """Run or resume the jobs that have not finished. `settings` replace the sweep's own `hydra_settings`."""
    path = sweep.dir / "sweep.json"
    saved = json.loads(path.read_bytes())
    changes = replace(changes, values=saved.pop("pending", {}) | changes.values)
    configs = {run: resumed_config(run, changes) for run in sweep.runs}
    waiting = {run: config for run, config in configs.items() if has_work(run, config)}
    for run in waiting:
        with locked(run.dir):  # a queued job can outlive its sweep
            pass
    say(f"{sweep.dir}: {len(waiting)} of {len(configs)} jobs to run. Each writes its progress to its log.txt.")
    for run in configs:
        (run.dir / ERROR_FILE).unlink(missing_ok=True)
    write_json(path, saved | {"pending": changes.values})  # a job saves the changes only once it starts
    try:
        launch(sweep.dir, waiting, changes, settings or saved.get("hydra", {}))
    except VisionkitError:
        _conclude(sweep)
        raise
    write_json(path, saved)
    return _conclude(sweep)


def launch(folder: Path, configs: dict[Run, Config], changes: Arguments, settings: Config) -> None:
    """One multirun over the runs' folders for each launcher that they need. A SLURM array has one set of resources."""
    batches: dict[str, list[Run]] = defaultdict(list)
    for run, config in configs.items():
        batches[json.dumps(launcher_for(config, settings.get("launcher")))].append(run)
    errors = []
    for text, runs in batches.items():
        launcher = json.loads(text)
        if launcher and launcher["_target_"].endswith("SlurmLauncher") and not any(map(launcher.get, GPU_KEYS)):
            say("No GPU is requested. For one, give trainer.accelerator=gpu.")
        names = ",".join(to_text(run.dir.relative_to(folder)) for run in runs)
        own = {"++hydra.callbacks": settings.get("callbacks"), "++hydra.job.env_set": settings.get("env")}
        overrides = [f"job={names}", *(f"{key}={to_text(value)}" for key, value in own.items() if value)]
        job = Job(folder.absolute(), changes, slots_for(launcher, [configs[run] for run in runs]))
        try:
            _multirun(BUNDLED / "conf", "job", job, launcher, overrides)
        except VisionkitError as error:  # submitit's launcher stops waiting at a job that was killed
            errors.append(error)
    if errors:
        for run in configs:
            with locked(run.dir, wait=-1):
                pass
        raise errors[0]


def _multirun(configs: Path, name: str, job: Job, launcher: Config | None, overrides: list[str]) -> None:
    overrides = [*overrides, "hydra.mode=MULTIRUN", f"hydra.sweep.dir={to_text(job.folder)}"]
    if launcher:
        overrides += ["hydra.launcher=null", f"++hydra.launcher={to_text(launcher)}"]
    job.owner = None if is_queue(launcher) else os.getpid()
    with ExitStack() as stack:
        if launcher and "submitit" in launcher["_target_"]:
            from submitit.helpers import clean_env

            stack.enter_context(clean_env())  # inside an allocation, the new jobs would inherit its variables
        app = stack.enter_context(hydra_app(configs))
        try:
            app.multirun(name, job, overrides, with_log_configuration=False)
        except Exception as error:  # each launcher and sweeper has errors of its own, and a job raises none
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise VisionkitError(f"Hydra could not run the jobs: {cause}") from error


def _conclude(sweep: Sweep) -> Sweep:
    from visionkit.workflows.report import write_report

    if any(run.finished for run in sweep.runs):
        write_report(sweep.runs, sweep.dir)
    if (best := sweep.dir / "optimization_results.yaml").exists():
        say(f"The best settings are in {best}")
    if failed := sweep.failed:
        say(f"{len(failed)} job(s) failed:", *(f"  {run.dir.name}: {failure(run)}" for run in failed))
        say(f"To try them again: visionkit train resume={sweep.dir}")
    return sweep

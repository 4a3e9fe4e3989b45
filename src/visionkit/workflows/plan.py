"""The configs of a run or of a sweep's jobs. Hydra's sweeper lists the combinations."""

import itertools
import math
import re
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from visionkit.config.arguments import Arguments, sweep_texts, to_text
from visionkit.config.checks import check_values
from visionkit.config.compose import Composed, compose_in, require, resolved
from visionkit.config.keys import Config, get_key, set_key
from visionkit.config.targets import drop_inherited
from visionkit.data.roots import as_paths
from visionkit.errors import VisionkitError
from visionkit.media.files import existing
from visionkit.workflows.runs import make_absolute

MAX_JOBS = 10_000
_UNLIMITED = {"trainer.max_epochs": -1, "trainer.max_steps": -1, "minutes": None}


class Planned(NamedTuple):
    """A job's `config`, the `swept` values that tell it from the others, and the `subdir` that Hydra gives it."""

    config: Config
    swept: dict[str, str]
    subdir: str


def current_config(job: DictConfig, arguments: Arguments) -> Config:
    """The resolved config of the Hydra job that is running."""
    node: Any = OmegaConf.to_container(HydraConfig.get())
    config = resolved(OmegaConf.to_container(job), "train", node, arguments)  # type: ignore[arg-type]
    make_absolute(config, node["runtime"]["cwd"])
    return check_values(config)


def finish(config: Config, arguments: Arguments, named: bool) -> Config:
    """Settle what follows from several keys. `named` is whether the user chose the experiment."""
    for root in as_paths(require(config, "dataset.root", "DIR")):
        existing(root)
    require(config, "task", "saliency|detection")
    require(config, "model._target_", "CLASS")
    drop_inherited(config, arguments.keys)
    settle_length(config, arguments.keys)
    if config["init"]:
        from visionkit.workflows.init import adopt_architecture  # which loads torch

        adopt_architecture(config, arguments.keys, named)
    return config | {"rows": {}, "grid": {}}


def settle_length(config: Config, typed: Collection[str]) -> None:
    """A length that is typed in epochs, steps or minutes replaces the config's in the other units."""
    limited = {key for key, off in _UNLIMITED.items() if get_key(config, key) not in (off, None)}
    # An experiment that gives steps or minutes still inherits a number of epochs.
    chosen = limited & set(typed) or limited - {"trainer.max_epochs"} or limited
    for key in limited - chosen:
        set_key(config, key, _UNLIMITED[key])
    if config.get("row") and config["minutes"]:
        raise VisionkitError(
            "The rows of a table get equal steps, so minutes= does not apply. Set trainer.max_epochs=."
        )


def grid_of(config: Config, arguments: Arguments) -> dict[str, str]:
    """The axes that the config itself sweeps, less the keys that were typed."""
    grid = dict(config["grid"])
    if config["dataset"].get("folds") and config["dataset"].get("fold") is None:
        grid["dataset.fold"] = list(range(config["dataset"]["folds"]))
    texts = {
        key: ",".join(to_text(value, key) for value in own) if isinstance(own, list) else str(own)
        for key, own in grid.items()
    }
    return {key: text for key, text in texts.items() if key not in arguments.keys}


def plan(app: Any, folder: Path, arguments: Arguments, named: bool) -> dict[str, Config]:
    """Each job's config under the name of its folder: the combinations of the arguments' values, of the experiment's
    `grid` and of its `rows`. Seeds change slowest, so that a sweep that is cut short has every setting once."""
    jobs = []
    for base in _combinations(app, folder, arguments):
        chosen, grid, rows = arguments.with_values(base.swept), grid_of(base.config, arguments), base.config["rows"]
        for row, entry in (rows or {None: {}}).items():
            own = Arguments.parse(entry.get("overrides", ()))
            if clash := own.keys & arguments.keys:
                raise VisionkitError(f"{min(clash)} is what this table varies, so it cannot be set too.")
            values = chosen.with_values(grid | own.values)
            for job in _combinations(app, folder, values) if grid or own.values else [base]:
                config = finish(job.config | {"row": row, "published": entry.get("published")}, values, named)
                jobs.append(Planned(config, base.swept | job.swept, job.subdir))
    seeds = list(dict.fromkeys(job.config["seed"] for job in jobs))
    jobs.sort(key=lambda job: seeds.index(job.config["seed"]))
    if len({job.subdir for job in jobs}) == len(jobs) and not all(job.subdir.isdigit() for job in jobs):
        return {job.subdir: job.config for job in jobs}  # the user has set hydra.sweep.subdir
    return {_name(position, job): job.config for position, job in enumerate(jobs)}


def _name(position: int, job: Planned) -> str:
    settings = (f"{key.lstrip('+')}={text}".replace("'", "") for key, text in job.swept.items())
    label = ",".join(filter(None, [job.config["row"], *settings]))
    return f"{position:02}_{re.sub(r'[^A-Za-z0-9_.=,+-]+', '_', label)[:80]}".rstrip("_")


def _combinations(app: Any, folder: Path, arguments: Arguments) -> Iterator[Planned]:
    """A dry multirun, whose jobs only hand back their configs."""
    arguments = replace(arguments, multirun=True)
    composed = compose_in(folder, "train", arguments)
    axes = {**(composed.hydra["sweeper"].get("params") or {}), **arguments.values}
    counts = {key: len([*itertools.islice(sweep_texts(key, str(text)), MAX_JOBS + 1)]) for key, text in axes.items()}
    if math.prod(counts.values()) > MAX_JOBS:
        raise VisionkitError(f"The sweep has more than {MAX_JOBS:,} jobs.")
    swept = {key.lstrip("+"): key for key, count in counts.items() if count > 1}
    jobs: list[tuple[Config, list[str], str]] = []

    def note(job: DictConfig) -> None:
        node: Any = HydraConfig.get()
        config = resolved(OmegaConf.to_container(job), "train", OmegaConf.to_container(node), arguments)  # type: ignore[arg-type]
        jobs.append((config, list(node.overrides.task), str(node.sweep.subdir)))

    with tempfile.TemporaryDirectory() as scratch:
        app.multirun(arguments.config_name or "train", note, _dry(app, composed, scratch), with_log_configuration=False)
    for config, words, subdir in jobs:
        pairs = (word.lstrip("+").partition("=") for word in words)
        yield Planned(check_values(config), {swept[key]: text for key, _, text in pairs if key in swept}, subdir)


def _dry(app: Any, composed: Composed, scratch: str) -> list[str]:
    basic = app.compose_config("job", [], RunMode.MULTIRUN).hydra.launcher
    return [
        *composed.overrides,
        *(f"~hydra.callbacks.{name}" for name in composed.hydra["callbacks"]),
        *(
            "hydra.launcher=null",
            f"++hydra.launcher={to_text(basic)}",
            "hydra.job.chdir=false",
            "hydra.output_subdir=null",
        ),
        *("hydra.mode=MULTIRUN", f"hydra.sweep.dir={to_text(Path(scratch))}"),
    ]

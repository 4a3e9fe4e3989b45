"""Reading the data that a config names. `check`, `train` and `evaluate` all come through here."""

import inspect
from dataclasses import replace
from typing import Any

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose, require
from visionkit.config.keys import Config
from visionkit.data.index import Index
from visionkit.data.names import SPLITS
from visionkit.data.roots import as_paths, read_roots
from visionkit.data.splits import Seen, make_splits
from visionkit.media.files import existing, named_files
from visionkit.reports.terminal import say, say_some
from visionkit.tasks import TASKS, get_task

NAMING_KEYS = {"experiments", "model"}


def with_experiment(arguments: Arguments, quiet: bool = False) -> Arguments:
    """If no experiment or model is named, choose the lite experiment of the task that the data looks like."""
    if NAMING_KEYS & arguments.keys or arguments.config_name:
        return arguments
    given = arguments.value("dataset.root")
    if not given and "dataset" in arguments.keys:  # that file may hold the root
        chosen = {"dataset": arguments.first().values.get("dataset", "folder")}
        given = compose("train", Arguments(chosen, config_dir=arguments.config_dir))["dataset"]["root"]
    roots = [existing(root) for root in as_paths(given or [])]
    names = list(named_files(roots[0])) if roots and roots[0].is_dir() else []
    task = arguments.value("task") or next(name for name, task in TASKS.items() if task.recognise(names))
    experiment = get_task(task).default_experiment
    if roots and not quiet:
        say(f"The data looks like {task} data, so experiments={experiment} is used.")
    return replace(arguments, values={"experiments": experiment, **arguments.values})


def read_index(config: Config) -> Index[Any]:
    require(config, "dataset.root", "DIR")
    read = get_task(config["task"]).read_dataset
    return read_roots(
        read, **{key: x for key, x in config["dataset"].items() if key in inspect.signature(read).parameters}
    )


def read_split_index(config: Config, seen: Seen | None = None) -> Index[Any]:
    """The data with every sample in a split. What a trained model has `seen` stays where it was."""
    index, own = read_index(config), config["dataset"]
    if index.samples:
        make_splits(index, own["group"], own["shares"], own["seed"], seen, own.get("folds"), own.get("fold") or 0)
    return index


def announce(index: Index[Any]) -> None:
    """Say how the data was understood, and stop if it has errors."""
    index.problems.refuse_errors()
    counts = ", ".join(f"{len(index.split(split))} {split}" for split in SPLITS if index.split(split))
    say(f"{index.location}: {counts or 'no'} images.", *index.notes)
    say_some((f"warning: {problem}" for problem in index.problems.warnings), 20, "by `visionkit check`")

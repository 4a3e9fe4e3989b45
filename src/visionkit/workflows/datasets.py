"""Reading the data that a config names. `check`, `train` and `evaluate` all come through here."""

import inspect
from typing import Any

from visionkit.config.arguments import Arguments, literal
from visionkit.config.compose import Config, require
from visionkit.data.index import Index
from visionkit.data.names import SPLITS
from visionkit.data.splits import Seen, make_splits
from visionkit.media.files import existing, named_files
from visionkit.reports.terminal import say, say_some
from visionkit.tasks import TASKS, get_task

NAMING_KEYS = {"experiments", "+experiments", "model"}


def with_experiment(arguments: Arguments) -> Arguments:
    """If no experiment or model is named, choose the lite experiment of the task that the data looks like."""
    if NAMING_KEYS & arguments.values.keys():
        return arguments
    root = literal("dataset.root", arguments.values.get("dataset.root", ""))
    names = list(named_files(existing(root))) if root and existing(root).is_dir() else []
    task = next(task for task in TASKS if get_task(task).recognise(names))
    if root:
        say(f"The data looks like {task} data, so experiments={get_task(task).default_experiment} is used.")
    return Arguments(
        {"experiments": get_task(task).default_experiment, **arguments.values}, arguments.multirun, arguments.config_dir
    )


def read_index(config: Config) -> Index[Any]:
    require(config, "dataset.root", "DIR")
    read = get_task(config["task"]).read_dataset
    return read(**{key: value for key, value in config["dataset"].items() if key in inspect.signature(read).parameters})


def read_split_index(config: Config, seen: Seen | None = None) -> Index[Any]:
    """The data with every sample in a split. What a trained model has `seen` stays where it was."""
    index, options = read_index(config), config["dataset"]
    if index.samples:
        make_splits(index, options["group"], options["shares"], options["seed"], seen)
    return index


def announce(index: Index[Any]) -> None:
    """Say how the data was understood, and stop if it has errors."""
    index.problems.refuse_errors()
    counts = ", ".join(f"{len(index.split(split))} {split}" for split in SPLITS if index.split(split))
    say(f"{index.root}: {counts or 'no'} images.", *index.notes)
    say_some((f"warning: {problem}" for problem in index.problems.warnings), 20, "by `visionkit check`")

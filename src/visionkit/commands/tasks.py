"""The table of tasks, and what the commands ask of each."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from visionkit.errors import require_choice

TASKS = ("saliency", "detection")  # data is offered to them in this order


class Task(Protocol):
    """The contents of `visionkit/<task>/task.py`. Importing that loads neither torch nor Lightning."""

    LITE: str  # the experiment to use when none is named
    TABLE_METRICS: Sequence[str]  # the columns of a sweep's table
    LOWER_IS_BETTER: Sequence[str]
    COUNTS: bool  # whether its results are objects, which `predict` can group, measure and write as labels
    WEIGHTLESS: Sequence[str]  # the network's arguments that can change under trained weights
    QUALITY: str  # what ranks the best and worst cases

    def recognise(self, names: Sequence[str]) -> bool:
        """Whether files of these relative paths look like this task's data."""

    def wrote(self, predictions: Path) -> bool:
        """Whether these look like this task's predictions."""

    def read_dataset(self, root: Path, **options: Any) -> Any:
        """An `Index`. The options are those keys under `dataset` that the function names."""

    def describe(self, index: Any) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
        """Entries for summary.json, and titled tables."""

    def draw_sample(self, index: Any, sample: Any) -> Any:
        """An RGB picture of a sample with its labels."""

    def build(self, index: Any, network: Any, size: int | None) -> tuple[Any, Any]:
        """The network, from its partial constructor and what the data (or None) decides, and its `Pipeline`."""

    def start_from(self, network: Any, pipeline: Any, weights: dict[str, Any], old: Any) -> list[str]:
        """Load what fits of the weights of a model whose pipeline was `old`. Returns what starts fresh."""

    def adapt(self, index: Any, pipeline: Any) -> None:
        """Make the data fit a trained model, or refuse."""

    def prediction_types(self) -> tuple[Any, Any]:
        """The `Network` and `Pipeline` classes."""

    def training_types(self) -> tuple[Any, Any]:
        """The `TaskModule` and `TaskDataModule` classes."""

    def score_files(self, predictions: Path, labels: Path, split: str | None) -> tuple[str, Any]:
        """The name of the split that was scored, and each set's `Scores`. A lone set is named ""."""

    def write_predictions(self, results: Iterable[Any], destination: Any, pipeline: Any) -> tuple[str, list[Any]]:
        """Write the task's files for a stream of results. Returns a line that sums up, and the report's sections."""

    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        """Write a synthetic data set. Returns `predict`'s arguments for its last split."""


def get_task(name: str) -> Task:
    require_choice("task", name, TASKS)
    return cast(Task, importlib.import_module(f"visionkit.{name}.task"))

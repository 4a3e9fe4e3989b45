"""What the workflows ask of a task. Shared code never asks which task it serves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from visionkit.data.index import Index, S

if TYPE_CHECKING:
    import numpy as np

    from visionkit.reports.intervals import Arrays, Statistic
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.pipeline import Pipeline, Result
    from visionkit.runtime.scorer import Scores
    from visionkit.training.data import TaskDataModule
    from visionkit.training.module import TaskModule

R = TypeVar("R", bound="Result")


class Metric(NamedTuple):
    """A score as a table shows it. `unit` is what it counts, if a task has several. Without an arrow, 0 is best."""

    key: str
    title: str
    arrow: str = "↑"
    unit: str = ""

    def cost(self, value: float) -> float:
        """The lower, the better."""
        return {"↑": -value, "↓": value, "": abs(value)}[self.arrow]


class Task(ABC, Generic[S, R]):
    """A task with samples of type `S` and results of type `R`. Its classes are imported on first use, so that
    reading a dataset loads no torch, and prediction no Lightning."""

    default_experiment: str
    monitor: str  # the metric that chooses the best model, and is highest for it
    table_metrics: tuple[str, ...]  # the scores that training plots and exports compare, the main one first
    paper_metrics: tuple[str, ...]  # the columns of a report's table
    lower_is_better: tuple[str, ...]
    quality: str  # what ranks the best cases
    disagreement: str  # what ranks the images whose labels are in doubt
    counts: bool  # whether results are objects, which `predict` can group, measure and write as labels
    weightless: tuple[str, ...]  # the network's arguments that can change under trained weights
    read_dataset: Callable[..., Index[S]]  # takes those keys under `dataset` that it names

    @property
    @abstractmethod
    def network_type(self) -> type[Any]: ...

    @property
    @abstractmethod
    def pipeline_type(self) -> type[Pipeline[R]]: ...

    @property
    @abstractmethod
    def module_type(self) -> type[TaskModule]: ...

    @property
    @abstractmethod
    def data_module_type(self) -> type[TaskDataModule[S]]: ...

    @abstractmethod
    def metric(self, key: str) -> Metric:
        """How the field prints one of the keys of metrics.json."""

    @abstractmethod
    def recognise(self, names: Sequence[str]) -> bool:
        """Whether files with these relative paths look like this task's data."""

    @abstractmethod
    def wrote(self, predictions: Path) -> bool:
        """Whether these look like this task's predictions."""

    @abstractmethod
    def find_methods(self, predictions: Path, labels: Path) -> dict[str, Path]:
        """Each method's predictions by its name, if the folder holds those of several."""

    @abstractmethod
    def score_files(
        self,
        predictions: Path,
        labels: Path,
        split: str | None,
        group: str,
        images: Collection[str] | None,
        threshold: float | None,
    ) -> tuple[str, dict[str, Scores]]:
        """The name of the split that was scored, and each set's scores. A lone set is named ""."""

    def name_sets(self, index: Index[S], split: str) -> None:
        """Give a `subset` to the samples of a split that are scored set by set."""

    @abstractmethod
    def saving(
        self, folder: Path, sets: Mapping[str, Sequence[S]], pipeline: Any
    ) -> AbstractContextManager[Callable[[S, Any], None]]:
        """Gives a function that saves a sample's result where `score` and other toolboxes can read it."""

    @abstractmethod
    def statistic(self, arrays: Arrays, groups: np.ndarray) -> Statistic:
        """The headline scores, from a scorer's `Details.arrays` and each image's group number."""

    @abstractmethod
    def draw_saved(self, arrays: Arrays, image: int, predict: Callable[..., Any]) -> dict[str, np.ndarray]:
        """An image's panels at full size, from those arrays. `predict` runs the model, for what they lack."""

    @abstractmethod
    def write_predictions(self, results: Iterable[R], destination: Destination, pipeline: Pipeline[R]) -> str:
        """Write the task's files and report.html for a stream of results. Returns a one-line summary."""

    @abstractmethod
    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        """Write a synthetic dataset. Returns `predict`'s arguments for its last split."""

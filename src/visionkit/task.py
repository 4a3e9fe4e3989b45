"""What the workflows ask of a task. Shared code never asks which task it serves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from visionkit.data.index import Index, S

if TYPE_CHECKING:
    from visionkit.reports.pages import Section
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.pipeline import Pipeline, Result
    from visionkit.runtime.scorer import Scores
    from visionkit.training.data import TaskDataModule
    from visionkit.training.module import TaskModule

R = TypeVar("R", bound="Result")


class Task(ABC, Generic[S, R]):
    """A task with samples of type `S` and results of type `R`. Its classes are imported on first use, so that
    reading a dataset loads no torch, and prediction no Lightning."""

    default_experiment: str
    table_metrics: tuple[str, ...]  # the columns of a comparison, the main one first
    lower_is_better: tuple[str, ...]
    quality: str  # what ranks the best and worst cases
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
    def recognise(self, names: Sequence[str]) -> bool:
        """Whether files with these relative paths look like this task's data."""

    @abstractmethod
    def wrote(self, predictions: Path) -> bool:
        """Whether these look like this task's predictions."""

    @abstractmethod
    def score_files(self, predictions: Path, labels: Path, split: str | None) -> tuple[str, dict[str, Scores]]:
        """The name of the split that was scored, and each set's scores. A lone set is named ""."""

    @abstractmethod
    def write_predictions(
        self, results: Iterable[R], destination: Destination, pipeline: Pipeline[R]
    ) -> tuple[str, list[Section]]:
        """Write the task's files for a stream of results. Returns a one-line summary, and the report's sections."""

    @abstractmethod
    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        """Write a synthetic dataset. Returns `predict`'s arguments for its last split."""

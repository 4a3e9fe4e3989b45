"""The saliency task as the workflows see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionkit import saliency
from visionkit.data.index import Index
from visionkit.saliency.data.protocol import name_sets
from visionkit.saliency.data.read import read_dataset, recognise
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.synthetic import generate
from visionkit.task import Metric, Task

if TYPE_CHECKING:
    import numpy as np

    from visionkit.reports.intervals import Arrays, Statistic
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.scorer import Scores


class SaliencyTask(Task[SaliencySample, "saliency.SaliencyResult"]):
    default_experiment = "lfss_lite"
    monitor = "s_measure"
    table_metrics = paper_metrics = ("s_measure", "max_f", "max_e", "mae")
    disagreement = "the fraction of the salient area where the map confidently contradicts the mask"
    lower_is_better = ("mae",)
    quality = "the image's S-measure"
    counts = False
    weightless = ("drop_path",)
    read_dataset = staticmethod(read_dataset)

    @property
    def network_type(self) -> type[saliency.LFSS]:
        return saliency.LFSS

    @property
    def pipeline_type(self) -> type[saliency.SaliencyPipeline]:
        return saliency.SaliencyPipeline

    @property
    def module_type(self) -> type[saliency.SaliencyModule]:
        return saliency.SaliencyModule

    @property
    def data_module_type(self) -> type[saliency.SaliencyDataModule]:
        return saliency.SaliencyDataModule

    def metric(self, key: str) -> Metric:
        kind, _, letter = key.rpartition("_")
        title = {"s_measure": "S", "mae": "MAE"}.get(key, f"{kind} {letter.upper()}")
        return Metric(key, title, "↓" if key in self.lower_is_better else "↑")

    def recognise(self, names: Sequence[str]) -> bool:
        return recognise(names)

    def wrote(self, predictions: Path) -> bool:
        return predictions.suffix.lower() != ".json"

    def find_methods(self, predictions: Path, labels: Path) -> dict[str, Path]:
        from visionkit.saliency.evaluation.files import find_methods

        return find_methods(predictions, labels)

    def score_files(
        self,
        predictions: Path,
        labels: Path,
        split: str | None,
        group: str,
        images: Collection[str] | None,
        threshold: float | None,
    ) -> tuple[str, dict[str, Scores]]:
        return saliency.score_files(predictions, labels, split, group, images, threshold)

    def name_sets(self, index: Index[SaliencySample], split: str) -> None:
        name_sets(index, split)

    def saving(
        self, folder: Path, sets: Mapping[str, Sequence[SaliencySample]], pipeline: Any
    ) -> AbstractContextManager[Callable[[SaliencySample, Any], None]]:
        from visionkit.saliency.evaluation.files import saving

        return saving(folder, sets)

    def statistic(self, arrays: Arrays, groups: np.ndarray) -> Statistic:
        from visionkit.saliency.evaluation.measures import statistic

        return statistic(arrays, groups)

    def draw_saved(self, arrays: Arrays, image: int, predict: Callable[..., Any]) -> dict[str, np.ndarray]:
        from visionkit.saliency.evaluation.scoring import draw_saved

        return draw_saved(arrays, image, predict)

    def write_predictions(
        self, results: Iterable[saliency.SaliencyResult], destination: Destination, pipeline: Any
    ) -> str:
        return saliency.write_predictions(results, destination, pipeline)

    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        return generate(root, counts)

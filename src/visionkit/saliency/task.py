"""The saliency task as the workflows see it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionkit import saliency
from visionkit.saliency.data.read import read_dataset, recognise
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.synthetic import generate
from visionkit.task import Task

if TYPE_CHECKING:
    from visionkit.reports.pages import Section
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.scorer import Scores


class SaliencyTask(Task[SaliencySample, "saliency.SaliencyResult"]):
    default_experiment = "lfss_lite"
    table_metrics = ("s_measure", "max_f", "max_e", "mae")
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

    def recognise(self, names: Sequence[str]) -> bool:
        return recognise(names)

    def wrote(self, predictions: Path) -> bool:
        return predictions.suffix.lower() != ".json" and not (predictions / "detections.json").exists()

    def score_files(self, predictions: Path, labels: Path, split: str | None) -> tuple[str, dict[str, Scores]]:
        return saliency.score_files(predictions, labels, split)

    def write_predictions(
        self, results: Iterable[saliency.SaliencyResult], destination: Destination, pipeline: Any
    ) -> tuple[str, list[Section]]:
        return saliency.write_predictions(results, destination, pipeline)

    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        return generate(root, counts)

"""The detection task as the workflows see it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionkit import detection
from visionkit.detection.data.read import read_dataset
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.synthetic import generate
from visionkit.task import Task

if TYPE_CHECKING:
    from visionkit.reports.pages import Section
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.scorer import Scores


class DetectionTask(Task[DetectionSample, "detection.DetectionResult"]):
    default_experiment = "sacs_lite"
    table_metrics = ("map50", "map", "count_mae")
    lower_is_better = ("count_mae",)
    quality = "the mean IoU of each true and counted box with its best match"
    counts = True
    weightless = ("activation", "exit_activation", "upsampling")
    read_dataset = staticmethod(read_dataset)

    @property
    def network_type(self) -> type[detection.YOLOv7]:
        return detection.YOLOv7

    @property
    def pipeline_type(self) -> type[detection.DetectionPipeline]:
        return detection.DetectionPipeline

    @property
    def module_type(self) -> type[detection.DetectionModule]:
        return detection.DetectionModule

    @property
    def data_module_type(self) -> type[detection.DetectionDataModule]:
        return detection.DetectionDataModule

    def recognise(self, names: Sequence[str]) -> bool:
        return True  # any folder may hold boxes

    def wrote(self, predictions: Path) -> bool:
        return predictions.suffix.lower() == ".json" or (predictions / "detections.json").exists()

    def score_files(self, predictions: Path, labels: Path, split: str | None) -> tuple[str, dict[str, Scores]]:
        return detection.score_files(predictions, labels, split)

    def write_predictions(
        self, results: Iterable[detection.DetectionResult], destination: Destination, pipeline: Any
    ) -> tuple[str, list[Section]]:
        return detection.write_predictions(results, destination, pipeline)

    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        return generate(root, counts)

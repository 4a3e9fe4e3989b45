"""The detection task as the workflows see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionkit import detection
from visionkit.detection.data.read import read_dataset
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.synthetic import generate
from visionkit.media.files import IMAGE_SUFFIXES, walk
from visionkit.task import Metric, Task

if TYPE_CHECKING:
    import numpy as np

    from visionkit.reports.intervals import Arrays, Statistic
    from visionkit.runtime.destination import Destination
    from visionkit.runtime.scorer import Scores

_TITLES = {
    "map50": "mAP50",
    "map75": "mAP75",
    "map": "mAP50-95",
    "ap50": "AP50",
    "ap": "AP50-95",
    "count_mae": "Count MAE",
}


class DetectionTask(Task[DetectionSample, "detection.DetectionResult"]):
    default_experiment = "sacs_lite"
    monitor = "map"
    table_metrics = ("map50", "map", "count_mae")
    paper_metrics = (
        "precision",
        "recall",
        "map50",
        "map",
        "count_mae",
        "animal_sensitivity",
        "animal_specificity",
        "animal_count_mae",
    )
    lower_is_better = ("count_mae", "animal_count_mae")
    disagreement = "the strongest sign of a missing, spurious or misplaced label"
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

    def metric(self, key: str) -> Metric:
        name, _, class_name = key.partition("/")
        plain = name.removeprefix("animal_")
        title = _TITLES.get(plain, plain.replace("_", " ").capitalize()) + (f" {class_name}" if class_name else "")
        arrow = "↓" if name in self.lower_is_better else "" if plain == "count_bias" else "↑"
        return Metric(key, title, arrow, "frame" if plain == name else "animal")

    def recognise(self, names: Sequence[str]) -> bool:
        return True  # any folder may hold boxes

    def wrote(self, predictions: Path) -> bool:
        return _is_results(predictions) or bool(_results_in(predictions))

    def find_methods(self, predictions: Path, labels: Path) -> dict[str, Path]:
        return {path.stem if path.is_file() else path.name: path for path in _results_in(predictions)}

    def score_files(
        self,
        predictions: Path,
        labels: Path,
        split: str | None,
        group: str,
        images: Collection[str] | None,
        threshold: float | None,
    ) -> tuple[str, dict[str, Scores]]:
        return detection.score_files(predictions, labels, split, group, images, threshold)

    def saving(
        self, folder: Path, sets: Mapping[str, Sequence[DetectionSample]], pipeline: Any
    ) -> AbstractContextManager[Callable[[DetectionSample, Any], None]]:
        from visionkit.detection.evaluation.files import saving

        return saving(folder, [sample for own in sets.values() for sample in own], pipeline.ids)

    def statistic(self, arrays: Arrays, groups: np.ndarray) -> Statistic:
        from visionkit.detection.evaluation.measures import statistic

        return statistic(arrays, groups)

    def draw_saved(self, arrays: Arrays, image: int, predict: Callable[..., Any]) -> dict[str, np.ndarray]:
        from visionkit.detection.evaluation.scoring import draw_saved

        return draw_saved(arrays, image)

    def write_predictions(
        self, results: Iterable[detection.DetectionResult], destination: Destination, pipeline: Any
    ) -> str:
        return detection.write_predictions(results, destination, pipeline)

    def generate(self, root: Path, counts: dict[str, int]) -> dict[str, Path]:
        return generate(root, counts)


def _is_results(path: Path) -> bool:
    return (path.suffix.lower() == ".json" and path.is_file()) or (path / "detections.json").exists()


def _results_in(folder: Path) -> list[Path]:
    """The METHOD.json files and METHOD/detections.json folders in a folder that holds no maps."""
    if not folder.is_dir() or _is_results(folder) or (folder / "maps").is_dir():
        return []
    found = [path for path in sorted(folder.iterdir()) if _is_results(path) and not path.name.startswith(".")]
    return [] if found and any(path.suffix.lower() in IMAGE_SUFFIXES for path in walk(folder)) else found

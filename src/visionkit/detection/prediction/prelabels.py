"""Predictions as a YOLO or COCO data set, to be corrected in a labelling tool and trained on."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import yaml

from visionkit.detection.geometry import sides
from visionkit.detection.prediction.pipeline import DetectionPipeline, DetectionResult
from visionkit.media.files import replacing, write_json, write_text
from visionkit.media.images import write_image
from visionkit.media.pixels import size_of
from visionkit.runtime.destination import Destination

NOTICE = "Model-labelled: a model drew these boxes, and nobody has checked them."


@contextmanager
def writing_labels(
    destination: Destination, pipeline: DetectionPipeline
) -> Iterator[Callable[[DetectionResult], None]]:
    """Gives a function that adds a result's image and counted boxes to the folder `labelled`."""
    root, images, annotations = destination.folder / "labelled", list[Any](), list[Any]()

    def add(result: DetectionResult) -> None:
        stem, source, size = destination.stem(result), destination.sources[result.name], size_of(result.pixels)
        name = stem + (".png" if result.clip else source.suffix)
        if result.clip:  # the pixels alone, so that no DICOM field comes along
            write_image(root / "images" / name, result.pixels)
        else:
            with replacing(root / "images" / name, sync=False) as scratch:
                shutil.copyfile(source, scratch)
        corners, sizes, labels = result.boxes[:, :2], sides(result.boxes), result.labels.tolist()
        if destination.labels == "yolo":
            rows = zip(labels, np.hstack([corners + sizes / 2, sizes]) / (size * 2), strict=True)
            with replacing(root / "labels" / f"{stem}.txt", sync=False) as scratch:
                scratch.write_text(
                    "".join(f"{label} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for label, (x, y, w, h) in rows)
                )
            return
        images.append({"id": len(images) + 1, "file_name": name, "width": size[0], "height": size[1]})
        for label, box in zip(labels, np.hstack([corners, sizes]).astype(float).round(2).tolist(), strict=True):
            place = {"id": len(annotations) + 1, "image_id": len(images), "category_id": pipeline.ids[label]}
            annotations.append({**place, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})

    yield add
    write_text(root / "README.md", f"{NOTICE}\n")
    if destination.labels == "yolo":
        write_text(root / "data.yaml", f"# {NOTICE}\n" + yaml.safe_dump({"names": pipeline.names}, allow_unicode=True))
        write_text(root / "labels" / "classes.txt", "".join(f"{name}\n" for name in pipeline.names))
    else:
        categories = [{"id": id_, "name": name} for id_, name in zip(pipeline.ids, pipeline.names, strict=True)]
        content = {
            "info": {"description": NOTICE},
            "images": images,
            "annotations": annotations,
            "categories": categories,
        }
        write_json(root / "annotations.json", content)

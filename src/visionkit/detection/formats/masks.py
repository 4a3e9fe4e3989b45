"""Folders of masks: each connected region is one object, of the one class "object"."""

from pathlib import Path

import cv2
import numpy as np

from visionkit.data.problems import Problems
from visionkit.detection.formats.labels import Box, ImageLabels, Labels
from visionkit.media.masks import read_regions

SPECK = 4  # pixels: a region up to this size is a slip of the brush


def read_masks(files: dict[str, Path], problems: Problems) -> Labels:
    labels = Labels(classes={"object": 0})
    for name, file in files.items():
        with problems.collect():
            regions = read_regions(file)
            entry = ImageLabels(file, [name], size_wh=(regions.shape[1], regions.shape[0]))
            labels.entries.append(entry)
            for value in np.unique(regions[regions > 0]):
                stats = cv2.connectedComponentsWithStats((regions == value).astype(np.uint8))[2]
                for x, y, width, height, area in stats[1:].tolist():
                    if area > SPECK:
                        entry.boxes.append(Box("object", (x, y, x + width, y + height)))
                    else:
                        problems.warn(file, f"specks of up to {SPECK} pixels are left out")
    return labels

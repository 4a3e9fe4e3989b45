"""Folders of masks: each connected region is one object."""

from pathlib import Path

import cv2
import numpy as np

from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels, Labels
from visionkit.errors import FileError
from visionkit.media.masks import read_regions

SPECK = 4  # pixels: a region up to this size is a slip of the brush


def read_masks(files: dict[str, Path], image_folders: set[str], problems: Problems) -> Labels:
    """Folders such as masks/sac and masks/bladder, which no image lies in, name the classes."""
    classes = {name: "_".join(x for x in place(parts(name)[0]).names if x not in image_folders) for name in files}
    several = len(set(classes.values())) > 1 and all(classes.values())
    labels = Labels(classes={} if several else {"object": 0})
    for name, file in files.items():
        with problems.collect():
            regions = read_regions(file)
            entry = ImageLabels(file, [name], size_wh=(regions.shape[1], regions.shape[0]))
            labels.entries.append(entry)
            if regions[[0, -1]].all() and regions[:, [0, -1]].all():
                raise FileError(file, "is foreground along its whole border. Objects must be bright on black")
            for value in np.unique(regions[regions > 0]):
                stats = cv2.connectedComponentsWithStats((regions == value).astype(np.uint8))[2]
                for x, y, width, height, area in stats[1:].tolist():
                    if area > SPECK:
                        entry.boxes.append(Box(classes[name] if several else "object", (x, y, x + width, y + height)))
                    else:
                        problems.warn(file, f"specks of up to {SPECK} pixels are left out")
    return labels

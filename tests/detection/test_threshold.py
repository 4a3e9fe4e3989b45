from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from visionkit.detection import DetectionPipeline
from visionkit.detection.data.formats.labels import Box
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.evaluation.scoring import Boxes, DetectionScorer
from visionkit.detection.prediction.boxes import Detections


def validated(pipeline, filled, empty, score):
    """The pipeline after a validation in which each object is found with this score."""
    scorer = DetectionScorer(pipeline.names, pipeline.threshold)
    for n in range(filled + empty):
        sample = DetectionSample(Path(), f"{n}.png", objects=[Box(pipeline.names[0], (0, 0, 9, 9))] * (n < filled))
        found = Detections(sample.boxes, np.full(len(sample.objects), score), sample.labels(pipeline.names))
        scorer.add(sample, Boxes.after_nms(found, pipeline.threshold))
    return replace(pipeline, **scorer.tune(pipeline))


def child_of(parent, names=("sac",), seen=0):
    child = DetectionPipeline(64, list(names), list(range(len(names))))
    child.inherit(parent, {"val": ["00"] * seen})
    return child


@pytest.mark.parametrize(
    ("filled", "empty", "kept"), [(200, 0, True), (3, 2, True), (0, 60, True), (24, 24, False), (100, 20, False)]
)
@pytest.mark.parametrize("released", [False, True])
def test_only_validation_as_good_replaces_an_inherited_threshold(filled, empty, kept, released):
    parent = validated(DetectionPipeline(64, ["sac"], [0]), 24, 24, 0.9)
    parent = replace(parent, threshold_basis={}) if released else parent
    child = validated(child_of(parent, seen=48), filled, empty, 0.3)
    assert (child.threshold == parent.threshold) == kept
    grandchild = validated(child_of(child, seen=5), 5, 0, 0.1)
    assert grandchild.threshold == child.threshold


def test_each_epoch_chooses_anew_and_other_classes_inherit_nothing():
    first = validated(DetectionPipeline(64, ["sac"], [0]), 5, 0, 0.2)
    assert validated(first, 5, 0, 0.8).threshold > first.threshold
    assert validated(child_of(first, ["cyst", "sac"]), 1, 0, 0.8).threshold > first.threshold

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import visionkit
from visionkit.detection import DetectionMetrics, DetectionPipeline
from visionkit.runtime.model_file import ModelCard, write_model


def random_case(rng):
    targets, predictions = [], []
    for _ in range(rng.integers(1, 9)):
        n = rng.choice([0, 1, 6])
        corners = rng.uniform(0, 80, (n, 2))
        boxes, labels = np.hstack([corners, corners + rng.uniform(20, 50, (n, 2))]), rng.integers(3, size=n)
        targets.append({"boxes": boxes, "labels": labels, "iscrowd": rng.random(n) < 0.15})
        copies = rng.integers(n, size=rng.choice([0, 3, 12, 250])) if n else np.zeros(0, int)
        found = np.vstack([boxes[copies] + rng.normal(0, 3, (len(copies), 4)), [[0, 0, 30, 30]]])
        found_labels = np.append(np.where(rng.random(len(copies)) < 0.8, labels[copies], 3), 0)
        keep = slice(0, len(found) - rng.integers(2))
        scores = rng.random(len(found)).round(2)  # with ties
        predictions.append({"boxes": found[keep], "labels": found_labels[keep], "scores": scores[keep]})
    targets.append({"boxes": [[0, 0, 9, 9]], "labels": [1], "iscrowd": [False]})
    predictions.append({"boxes": [[0, 0, 9, 8]], "labels": [1], "scores": [0.5]})
    return predictions, targets


def pycocotools_scores(predictions, targets):
    def rows(entries, extra, key):
        return [
            {"image_id": image, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, key: value}
            for image, entry in enumerate(entries)
            for (x1, y1, x2, y2), label, value in zip(entry["boxes"], entry["labels"], entry[extra], strict=True)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(targets))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": [row | {"id": i + 1} for i, row in enumerate(rows(targets, "iscrowd", "iscrowd"))],
    }
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(rows(predictions, "scores", "score")), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    scores = dict(zip(("map", "map50", "map75"), evaluator.stats, strict=False))
    per_class = evaluator.eval["precision"][..., 0, -1].mean((0, 1))
    return scores | {f"ap/{label}": value for label, value in enumerate(per_class) if value >= 0}


@pytest.mark.parametrize("seed", range(25))
def test_average_precision_agrees_with_pycocotools(seed):
    predictions, targets = random_case(np.random.default_rng(seed))
    metrics = DetectionMetrics()
    for prediction, target in zip(predictions, targets, strict=True):
        metrics.update([prediction], [target])
    ours, expected = metrics.compute(), pycocotools_scores(predictions, targets)
    assert {name: float(ours[name]) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_precision_recall_and_counts_by_hand():
    a, b, c, crowd = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 99, 40]
    metrics = DetectionMetrics()
    found = {"boxes": [a, [0, 0, 10, 9], b, c, [70, 5, 80, 15]], "scores": [0.9, 0.8, 0.2, 0.7, 0.6], "labels": [0] * 5}
    nothing = {"boxes": [], "scores": [], "labels": []}
    truths = [
        {"boxes": [a, b, crowd], "labels": [0] * 3, "iscrowd": [0, 0, 1]},
        {"boxes": [a, b], "labels": [0, 0]},
        nothing,
    ]
    metrics.update([found, nothing, nothing], truths)
    # a is a hit, its twin is suppressed, b is under the threshold, c is false, and the last lies in the crowd.
    expected = {"precision": 1 / 2, "recall": 1 / 4, "count_mae": 1, "count_bias": -1 / 3, "count_exact": 1 / 3}
    assert {name: float(metrics.compute()[name]) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("found", "true"), [(0, 0), (0, 1), (1, 0)])
def test_sets_without_boxes_or_detections_score_zero(found, true):
    metrics, box = DetectionMetrics(), [[0, 0, 5, 5]]
    prediction = {"boxes": box * found, "scores": [0.9] * found, "labels": [0] * found}
    metrics.update([prediction], [{"boxes": box * true, "labels": [0] * true}])
    values = metrics.compute()
    assert (values["map"], values["precision"], values["recall"], values["count_bias"]) == (0, 0, 0, found - true)


def test_a_perfect_result_on_a_dense_image_scores_one():
    boxes = [[10 * i, 0, 10 * i + 8, 8] for i in range(250)]
    metrics = DetectionMetrics()
    metrics.update(
        [{"boxes": boxes, "scores": [0.9] * 250, "labels": [0] * 250}], [{"boxes": boxes, "labels": [0] * 250}]
    )
    assert float(metrics.compute()["map"]) == pytest.approx(1)


def test_coco_sample_scores_as_pycocotools_does(reference, tmp_path):
    folder = reference / "coco_eval"
    run = visionkit.score(f"predictions={folder}/detections.json", f"labels={folder}/labels.json", f"output={tmp_path}")
    expected = {"images": 100, "map": 0.504581, "map50": 0.696973, "map75": 0.572982}
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_official_weights_score_on_bccd_as_in_the_official_code(official, data, reference, tmp_path):
    # The data's classes come in alphabetical order, so reversing the model's also shows that names decide.
    for output in official.lead.outputs:
        for tensor in (output.conv.weight.data, output.conv.bias.data, output.multiply.implicit.data[0]):
            rows = tensor.unflatten(0, (3, 8))
            rows[:, 5:] = rows[:, 5:].flip(1)
    pipeline = DetectionPipeline(320, ["WBC", "RBC", "Platelets"], [0, 1, 2], stride=320)
    card = ModelCard("detection", "YOLOv7", official.arguments, asdict(pipeline), {})
    write_model(tmp_path / "model.safetensors", official, card)
    run = visionkit.evaluate(f"weights={tmp_path}", f"dataset.root={data / 'bccd'}", f"output={tmp_path / 'out'}")
    expected = json.loads((reference / "yolov7" / "expected.json").read_text())["bccd_val"]
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected, abs=0.005)


def scored(scores_per_image, true_counts, threshold=0.25):
    metrics = DetectionMetrics(threshold=threshold)
    apart = torch.tensor([[50.0 * n, 0, 50 * n + 40, 40] for n in range(9)])
    for scores, count in zip(scores_per_image, true_counts, strict=True):
        found = {"boxes": apart[: len(scores)], "scores": torch.tensor(scores), "labels": torch.zeros(len(scores))}
        metrics.update([found], [{"boxes": apart[:count], "labels": torch.zeros(count)}])
    return metrics


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_counts_better_than_the_chosen_one(seed):
    rng = np.random.default_rng(seed)
    scores, counts = [rng.random(rng.integers(9)).tolist() for _ in range(12)], rng.integers(5, size=12)
    errors = [np.abs([np.sum(np.array(own) >= t) for own in scores] - counts).mean() for t in np.arange(1, 100) / 100]
    best = scored(scores, counts).best_threshold()
    assert float(scored(scores, counts, best).compute()["count_mae"]) == pytest.approx(min(errors))


def test_the_threshold_lies_midway_between_true_and_false_boxes():
    assert scored([[0.9, 0.805, 0.395]], [2]).best_threshold() == 0.6


def test_sensitivity_and_specificity_need_empty_images():
    values = scored([[0.9], [0.1], [0.9, 0.9], [], [0.5], [], [0.2]], [1, 2, 1, 0, 0, 0, 0]).compute()
    assert (float(values["sensitivity"]), float(values["specificity"])) == pytest.approx((2 / 3, 3 / 4))
    assert "specificity" not in scored([[0.9]], [1]).compute()

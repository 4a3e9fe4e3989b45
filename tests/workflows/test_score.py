import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import coco, put, read_csv, root_of, write_set

import visionkit
from visionkit.data.saved_split import describe_split
from visionkit.data.splits import make_splits
from visionkit.detection import read_dataset
from visionkit.saliency.synthetic import generate
from visionkit.workflows.runs import Run

A, B, C = (0, 0, 20, 20), (30, 0, 50, 20), (60, 0, 80, 20)


def results(path, found, names=("cyst", "sac")):
    """`found` maps an image's name to rows of class, corners and score."""
    entries = [
        {"file_name": image, "category_id": names.index(name), "bbox": [a, b, c - a, d - b], "score": score}
        for image, rows in found.items()
        for name, a, b, c, d, score in rows
    ]
    return put(Path(path), entries)


def scored(labels, found, **options):
    put(Path("labels.json"), coco(labels, {"cyst": 0, "sac": 1}))
    return visionkit.score(predictions=results("found.json", found), labels=Path("labels.json"), **options)


def test_another_methods_overlapping_boxes_all_count(cli):
    labels = {"a.png": [("sac", *A), ("sac", 2, 0, 22, 20), ("cyst", *A)]}
    metrics = scored(labels, {"a.png": [(*box, 0.9) for box in labels["a.png"]]}).metrics
    assert [metrics[key] for key in ("precision", "recall", "count_mae")] == [1, 1, 0]


def test_per_image_per_class_and_confusion_by_hand(cli):
    labels = {"a.png": [("sac", *A), ("sac", *B), ("cyst", *C)], "b.png": [("sac", *A)], "c.png": []}
    found = {
        "a.png": [("sac", *A, 0.9), ("cyst", *B, 0.8), ("cyst", *C, 0.7)],
        "b.png": [("sac", *A, 0.1)],
        "c.png": [("sac", *A, 0.5)],
    }
    run = scored(labels, found)
    columns = ["file_name", "true_count", "predicted_count", "tp", "fp", "fn", "top_score"]
    assert run.per_image[columns].round(3).to_numpy().tolist() == [
        ["a.png", 3, 3, 2, 1, 1, 0.9],
        ["b.png", 1, 0, 0, 0, 1, 0.1],
        ["c.png", 0, 1, 0, 1, 0, 0.5],
    ]
    expected = {"f1": 0.5, "precision/cyst": 0.5, "recall/sac": 1 / 3, "f1/sac": 0.4, "count_mae/sac": 1}
    assert {key: run.metrics[key] for key in expected} == pytest.approx(expected)
    assert [list(row.values()) for row in read_csv(run.dir / "confusion.csv")] == [
        ["cyst", "1", "0", "0"],
        ["sac", "1", "1", "1"],
        ["(background)", "0", "1", ""],
    ]
    assert "animal_count_mae" not in run.metrics
    assert scored(labels, found, threshold=0.05).metrics["recall"] == 0.75


def test_animals_are_scored_beside_frames_and_are_what_is_resampled(cli):
    """Sows 0 to 3 are pregnant, and sow 3 is missed. Of the open ones, sow 4 has one stray frame and sow 5 four."""
    labels = {f"sow{sow}_{frame}.png": [("sac", *A)] * (sow < 4) for sow in range(8) for frame in range(4)}
    found = {name: [("sac", *A, 0.9)] for name in labels if name[3] in "0125" or name == "sow4_0.png"}
    run, by_frame = scored(labels, found), scored(labels, found, group="none").metrics
    keys = "sensitivity", "specificity", "animal_sensitivity", "animal_specificity", "animals", "groups"
    assert [run.metrics[key] for key in keys] == pytest.approx([3 / 4, 11 / 16, 3 / 4, 3 / 4, 8, 8])
    assert set(run.per_image.group) == {f"sow{sow}" for sow in range(8)}
    assert np.ptp(run.metrics["intervals"]["recall"]) > 1.5 * np.ptp(by_frame["intervals"]["recall"])
    assert "animals" not in by_frame


def test_a_faultless_score_of_few_images_is_not_called_certain(cli):
    labels = {f"{n}.png": [("sac", *A)] * (n < 10) for n in range(34)}
    run = scored(labels, {name: [(*box, 0.9) for box in boxes] for name, boxes in labels.items()})
    assert run.metrics["intervals"]["specificity"] == pytest.approx([0.025 ** (1 / 24), 1])  # Clopper and Pearson
    assert all(low <= run.metrics[key] <= high for key, (low, high) in run.metrics["intervals"].items())


def test_a_folder_of_results_files_is_a_folder_of_methods(cli):
    put(Path("labels.json"), coco({f"{n}.png": [("sac", *A)] for n in range(4)}, {"cyst": 0, "sac": 1}))
    for name, hits in (("good", 4), ("poor", 1)):
        results(f"methods/{name}.json", {f"{n}.png": [("sac", *A, 0.9)] for n in range(hits)})
    put(Path("methods/broken.json"), "{}")
    outcome = cli("score", "predictions=methods", "labels=labels.json", "output=out")
    assert outcome.code == 1 and "broken: " in outcome.err
    assert [(row["method"], row["recall"]) for row in read_csv("out/table.csv")] == [("good", "1.0"), ("poor", "0.25")]


@pytest.mark.parametrize("task", ["sacs", "lfss"])
def test_saved_predictions_score_as_they_were_evaluated(task, request, cli):
    run = request.getfixturevalue(f"{task}_run")
    evaluated = visionkit.evaluate(weights=run.dir, dataset={"root": root_of(run)}, save_predictions=True)
    again = visionkit.score(predictions=evaluated.dir, labels=root_of(run))
    assert again.metrics == evaluated.metrics and again.metrics["intervals"]
    assert again.per_image.equals(evaluated.per_image)


def test_evaluate_keeps_a_folders_sets_apart_as_score_does(lfss_run, cli):
    for seed, name in enumerate(("NLPR", "Mine"), 50):
        generate(Path("made", name), {"val": 3}, seed)
        shutil.copytree(Path("made", name, "val"), Path("sets", name))
    run = visionkit.evaluate(weights=lfss_run.dir, dataset={"root": "sets"}, save_predictions=True)
    assert {name: own["images"] for name, own in run.metrics["sets"].items()} == {"Mine": 3, "NLPR": 3}
    assert {path.name for path in (run.dir / "maps/NLPR").iterdir()} == {x.name for x in Path("sets/NLPR/GT").iterdir()}
    assert visionkit.score(predictions=run.dir, labels="sets").metrics == run.metrics
    means = run.per_image.groupby("set").s_measure.mean().to_dict()
    assert means == pytest.approx({name: own["s_measure"] for name, own in run.metrics["sets"].items()})


def test_any_model_is_scored_on_another_runs_test_images(sacs_run, cli):
    root = write_set(Path("farm"), {f"sow{sow}_{n}.png": [("sac", *A)] for sow in range(10) for n in range(2)})
    make_splits(index := read_dataset(root))
    other = Run(Path("other"))
    other.save_config(sacs_run.config | {"dataset": sacs_run.config["dataset"] | {"root": str(root.absolute())}})
    put(other.dir / "split.json", describe_split(index, ["sac"]))
    tested = [sample.name for sample in index.split("test")]
    run = visionkit.evaluate(weights=sacs_run.dir, split_from=other.dir, save_predictions=True)
    assert run.per_image.file_name.tolist() == tested
    rival = results("rival.json", {sample.name: [("sac", *A, 0.9)] for sample in index.samples}, ["sac"])
    assert visionkit.score(predictions=rival, labels=root, split_from=run.dir).per_image.file_name.tolist() == tested

    # A model that has trained on one frame of a sow is not tested on her others.
    shutil.copyfile(min((root_of(sacs_run) / "images/train").iterdir()), root / tested[0])
    assert "another picture" in cli("evaluate", f"weights={sacs_run.dir}", "split_from=other").err
    make_splits(index := read_dataset(root))
    put(other.dir / "split.json", describe_split(index, ["sac"]))
    run = visionkit.evaluate(weights=sacs_run.dir, split_from=other.dir)
    assert (run.per_image.file_name.tolist(), run.metrics["left_out"]) == (tested[2:], 2)

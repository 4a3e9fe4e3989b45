import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import SIZE, picture, put, read_csv, root_of, scores_of
from PIL import Image

import visionkit
from visionkit.detection import read_dataset
from visionkit.media.clips import writing_video
from visionkit.media.images import read_image
from visionkit.media.memory import decoded_bytes
from visionkit.runtime.destination import Destination


def counts(folder):
    return {row["file_name"]: int(row["count"]) for row in read_csv(Path(folder, "counts.csv"))}


def test_both_tasks_learn(sacs_run, lfss_run):
    assert sacs_run.metrics["map50"] > 0.6
    assert lfss_run.metrics["s_measure"] > 0.7


@pytest.mark.parametrize("task", ["sacs", "lfss"])
def test_predict_then_score_equals_evaluate_and_training(task, request, cli):
    run = request.getfixturevalue(f"{task}_run")
    root, weights = root_of(run), f"weights={run.dir / 'model.safetensors'}"
    sources = [f"source={root}/images/val"] if task == "sacs" else [f"source={root}/val/RGB", f"depth={root}/val/depth"]
    assert cli("evaluate", weights, f"dataset.root={root}", "output=evaluated").code == 0
    assert cli("predict", weights, *sources, "output=predicted").code == 0
    assert len(list(Path("predicted/pictures").iterdir())) == 9
    labels = [root, root / ("labels/val" if task == "sacs" else "val/GT")]
    for position, path in enumerate(labels):
        assert cli("score", "predictions=predicted", f"labels={path}", f"output=scored{position}").code == 0
    for folder in ("evaluated", "scored0", "scored1"):
        metrics = json.loads(Path(folder, "metrics.json").read_text())
        expected = scores_of(run) | {"split": metrics["split"]}
        assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_every_kind_of_input_gives_the_same_boxes_in_the_images_pixels(sacs_run):
    model = visionkit.load(sacs_run.dir / "model.safetensors")
    sample = max(read_dataset(root_of(sacs_run)).split("val"), key=lambda sample: len(sample.objects))
    pixels, result = read_image(sample.path), model.predict(str(sample.path))
    assert result.count == len(result.boxes) > 0 and (np.diff(result.scores) <= 0).all()
    assert np.abs(sample.boxes - result.boxes[0]).max(1).min() < 8
    inputs = [
        Image.open(sample.path),
        pixels,
        torch.tensor(pixels).permute(2, 0, 1) / 255,
        pixels[..., 0] * np.uint16(257),
    ]
    streamed = next(found for found in model.stream(sample.path.parent) if found.name == sample.path.name)
    for other in (*map(model.predict, inputs), *model.stream(inputs), streamed):
        np.testing.assert_allclose(other.boxes, result.boxes, atol=1e-3)
    assert result.plot().shape == pixels.shape


def test_odd_paths_twin_names_and_a_corrupt_image(sacs_run, cli):
    source, frame = Path("초음파 a,b [1] x=(é) ${y}"), read_image(min((root_of(sacs_run) / "images/val").iterdir()))
    for name in ("a/1.png", "b/1.png", "a/1.jpg", "=SUM(A1).png"):
        put(source / name, frame)
    put(source / "a/0.png", (source / "a/1.png").read_bytes()[:500])
    outcome = cli("predict", f"weights={sacs_run.dir}", f"source={source}", f"output={source}/out, 1")
    assert outcome.code == 1 and "a/0.png: is damaged" in outcome.err
    assert set(counts(source / "out, 1")) == {"a/1.png", "b/1.png", "a/1.jpg", "'=SUM(A1).png"}
    assert len(list((source / "out, 1/pictures").rglob("*.jpg"))) == 4
    best = json.loads((source / "out, 1/detections.json").read_text())[0]
    assert best.keys() >= {"image_id", "file_name", "category_id", "bbox", "score"}
    assert cli("predict", f"weights={sacs_run.dir}", f"source={source}/*/1.png", "output=globbed").code == 0
    assert list(counts("globbed")) == ["a/1.png", "b/1.png"]


def test_a_depth_model_asks_for_depth(lfss_run, cli):
    model, root = visionkit.load(lfss_run.dir), root_of(lfss_run)
    image = min((root / "val/RGB").iterdir())
    with pytest.raises(visionkit.VisionkitError, match="depth=none"):
        model.predict(image)
    assert model.predict(image, depth="none").map.shape == (144, 192)
    assert "depth=none" in cli("predict", f"weights={lfss_run.dir}", f"source={image}").err
    assert not Path("runs").exists()
    shutil.copytree(root / "val", "colour/val", ignore=shutil.ignore_patterns("depth"))
    assert "depth=none" in cli("evaluate", f"weights={lfss_run.dir}", "dataset.root=colour").err
    assert cli("evaluate", f"weights={lfss_run.dir}", "dataset.root=colour", "depth=none").code == 0


def test_maps_are_not_stretched_and_depth_may_lie_beside_the_images(lfss_run, cli):
    flat = np.full((50, 70, 3), 120, np.uint8)
    for name in ("camera/1.png", "camera/1.jpg", "camera/2.png"):
        put(Path(name), flat)
    put(Path("camera/1_depth.png"), np.full((25, 35), 2000, np.uint16))
    outcome = cli("predict", f"weights={lfss_run.dir}", "source=camera", "depth=camera", "output=out")
    assert outcome.code == 1 and "2.png: has no depth map" in outcome.err
    assert sorted(path.name for path in Path("out/maps").iterdir()) == ["1.jpg.png", "1.png.png"]
    written, expected = (
        np.asarray(Image.open("out/maps/1.png.png")),
        visionkit.load(lfss_run.dir).predict(flat, "none").map,
    )
    np.testing.assert_allclose(written / 255, expected, atol=0.51 / 255)
    assert np.ptp(written) < 255


def test_only_true_companions_are_passed_over_and_masks_are_never_depth(lfss_run, rgbd, cli):
    for name in ("cat.jpg", "cat_mask.png", "man_with_mask.jpg"):
        put(Path("photos", name), picture(0))
    assert (
        "1 pictures are masks"
        in cli("predict", f"weights={lfss_run.dir}", "source=photos", "depth=none", "output=out").out
    )
    assert sorted(path.name for path in Path("out/maps").iterdir()) == ["cat.png", "man_with_mask.png"]
    shutil.copytree(rgbd / "val", "set", ignore=shutil.ignore_patterns("depth"))
    assert "named like any of the images" in cli("predict", f"weights={lfss_run.dir}", "source=set", "depth=set").err


def test_a_lone_class_under_another_name_scores_the_same(sacs_run, cli):
    shutil.copytree(root_of(sacs_run), "set")
    put(Path("set/data.yaml"), "names: [Vesicle]")
    predicted = visionkit.predict(f"weights={sacs_run.dir}", "source=set/images/val")
    for run in (
        visionkit.score(f"predictions={predicted.dir}", "labels=set"),
        visionkit.evaluate(f"weights={sacs_run.dir}", "dataset.root=set"),
    ):
        assert run.metrics["map"] == pytest.approx(sacs_run.metrics["map"])


def test_score_refuses_to_pass_over_masks_without_a_map(rgbd, cli):
    shutil.copytree(rgbd / "val/GT", "maps")
    min(Path("maps").iterdir()).unlink()
    assert "1 of the 5 masks have no map" in cli("score", "predictions=maps", f"labels={rgbd}").err


def test_a_cheap_scanner_lowers_the_score_whatever_the_batch_size(sacs_run, tmp_path):
    common = f"weights={sacs_run.dir}", f"dataset.root={root_of(sacs_run)}", "scanner=3"
    one, many = (scores_of(visionkit.evaluate(*common, f"batch_size={n}", f"output={tmp_path}/{n}")) for n in (1, 4))
    assert one == pytest.approx(many, abs=1e-4)
    assert one["map"] < sacs_run.metrics["map"]


@pytest.mark.parametrize("setting", ["labels=yolo", "group=folder", "mm_per_pixel=0.3"])
def test_a_saliency_model_refuses_what_only_serves_counting(setting, lfss_run, cli):
    outcome = cli("predict", f"weights={lfss_run.dir}", f"source={root_of(lfss_run)}/val/RGB", "depth=none", setting)
    assert outcome.code and f"takes no {setting.partition('=')[0]}=" in outcome.err


@pytest.mark.parametrize("task", ["sacs", "lfss"])
def test_a_very_wide_picture_and_very_long_names_are_written(task, request, cli):
    for name in ("wide.png", "a" * 246 + ".png", "b" * 251 + ".png", "b" * 251 + ".bmp"):
        put(Path("scans", name), picture(0, (70_000, 20)) if name == "wide.png" else picture(1))
    weights = request.getfixturevalue(f"{task}_run").dir
    run = visionkit.predict(weights=weights, source=Path("scans"), depth="none", output=Path("out"))
    assert len(list((run.dir / "pictures").iterdir())) == 4


@pytest.mark.parametrize(("task", "folder"), [("sacs", "pictures"), ("sacs", "labelled/images"), ("lfss", "maps")])
def test_files_that_cannot_be_written_cost_no_others(task, folder, request, cli, monkeypatch):
    for name in ("a/1.png", "b/1.png"):
        put(Path("scans", name), picture(0))
    with writing_video(Path("scans/a/clip.mp4"), 25, SIZE) as add:
        for _ in range(3):
            add(picture(0))

    def obstructed(*arguments):
        put(Path("out", folder, "a"), "a file where a folder is needed")
        return Destination(*arguments)

    monkeypatch.setattr("visionkit.workflows.predict.Destination", obstructed)
    weights, labels = request.getfixturevalue(f"{task}_run").dir, "yolo" if task == "sacs" else "null"
    outcome = cli("predict", f"weights={weights}", "source=scans", "depth=none", f"labels={labels}", "output=out")
    assert outcome.code == 1 and outcome.err.count("could not be written") == 2
    assert list(Path("out", folder, "b").iterdir()) and "could not be written" in Path("out/report.html").read_text()
    if task == "sacs":
        assert len(read_csv("out/counts.csv")) == 5


@pytest.mark.parametrize("scale", [float("inf"), float("nan"), -1.0])
def test_a_scale_that_is_no_length_is_refused(scale, sacs_run, cli):
    put(Path("a.png"), picture(0))
    outcome = cli("predict", f"weights={sacs_run.dir}", "source=a.png", f"mm_per_pixel={scale}")
    assert outcome.code == 1 and "mm_per_pixel must be" in outcome.err
    model = visionkit.load(sacs_run.dir)
    for call in (model.predict, model.stream):
        with pytest.raises(visionkit.VisionkitError, match="mm_per_pixel must be"):
            call("a.png", mm_per_pixel=scale)


def test_large_pictures_make_smaller_batches(sacs_run, tmp_path, monkeypatch):
    for number in range(7):
        put(tmp_path / f"{number}.png", picture(number, (160, 160)))  # weighed as 77 MB
    model = visionkit.load(sacs_run.dir)
    monkeypatch.setattr("visionkit.runtime.predictor.decoded_bytes", lambda image: 1000 * decoded_bytes(image))
    with mock.patch.object(model.engine, "infer", wraps=model.engine.infer) as infer:
        assert len(list(model.stream(tmp_path))) == 7
    assert [len(call.args[0]) for call in infer.call_args_list] == [3, 3, 1]

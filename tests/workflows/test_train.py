import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TINY, TINY_LFSS, TINY_SACS, coco, picture, put, scores_of, weights, write_set

import visionkit
from visionkit.detection import DetectionLoss
from visionkit.saliency import SaliencyModule
from visionkit.saliency.evaluation.scoring import SaliencyScorer
from visionkit.training.callbacks import time as clock
from visionkit.workflows import folders
from visionkit.workflows.runs import Run

ONE = "trainer.max_epochs=1"
BOX = [("sac", 10, 10, 50, 40)]


def history(run):
    with (run.dir / "history.csv").open() as file:
        return list(csv.DictReader(file))


def test_both_tasks_leave_the_same_files_and_keep_the_best_epoch(sacs_run, lfss_run):
    for run, monitor in ((sacs_run, "map"), (lfss_run, "s_measure")):
        for name in ("config.yaml", "split.json", "samples.png", "report.html", "checkpoints/last.ckpt"):
            assert (run.dir / name).is_file()
        assert list((run.dir / "tensorboard").glob("events.*"))
        rows = history(run)
        assert len(rows) == run.config["trainer"]["max_epochs"] and rows[-1][monitor]
        assert run.metrics[monitor] == pytest.approx(max(float(row[monitor] or 0) for row in rows), abs=1e-3)


@pytest.mark.parametrize(
    "recipe",
    [
        ("experiments=sacs", "model.width=0.05", "size=128", "augmentation.scanner=0.5"),
        ("experiments=sacs_lite", "augmentation=none"),
        (
            "experiments=lfss",
            "model.backbone=pvt_v2_b0",
            "model.local_depths=[1,1,1,1]",
            "model.local_widths=[8,8,8,8]",
        ),
    ],
    ids=lambda recipe: recipe[0],
)
def test_each_experiment_runs_through_the_command_line(recipe, scans, rgbd, cli):
    root = scans if "sacs" in recipe[0] else rgbd
    assert cli("train", *TINY, *recipe, ONE, f"dataset.root={root}").code == 0
    (folder,) = Path("runs").iterdir()
    assert Run(folder).metrics["images"] == 5


def test_a_pretrained_lite_model_trains_on_real_colour_alone(data, cli):
    short = ONE, "trainer.limit_train_batches=2", "size=64"
    outcome = cli("train", f"dataset.root={data / 'ecssd'}", *short, "output=run")
    assert outcome.code == 0 and "experiments=lfss_lite" in outcome.out
    assert visionkit.load("run").predict(picture(0)).map.shape == (64, 96)


def test_unsplit_coco_keeps_its_ids_and_its_test_images_apart(cli):
    labels = {f"sow{sow}_{frame}.png": BOX * (frame > 0) for sow in range(5) for frame in range(3)}
    root = write_set(Path("돼지, [v1]"), labels, "coco")
    put(root / "labels/coco.json", coco(labels, {"sac": 42}))
    outcome = cli("train", *TINY_SACS, ONE, f"dataset.root={root}", "output=run")
    assert "15 images form 5 groups" in outcome.out
    split = json.loads(Path("run/split.json").read_text())
    assert [len(split[name]) for name in ("train", "val", "test")] == [9, 3, 3]
    assert visionkit.load("run").pipeline.ids == [42]

    outcome = cli("evaluate", "weights=run", f"dataset.root={root}", "output=same")
    assert "12 images are left out" in outcome.out
    assert scores_of(Run(Path("same"))) == scores_of(Run(Path("run"))) | {"left_out": 12}

    added = {split["train"][0].removeprefix("images/").replace("_0", "_9"): BOX, "sow77_0.png": BOX}
    write_set(root, labels | added, "coco")
    grown = visionkit.evaluate("weights=run", f"dataset.root={root}").metrics
    assert (grown["images"], grown["left_out"]) == (4, 13)
    assert "no longer those" in cli("train", "resume=run", "trainer.max_epochs=2").err


def test_the_benchmark_protocol_scores_each_set(rgbd, cli):
    shutil.copytree(rgbd / "train", "sets/NJU2K/train")
    for name in ("SSD", "SIP"):
        shutil.copytree(rgbd / "val", f"sets/{name}")
    shutil.copy(min((rgbd / "train/RGB").iterdir()), min(Path("sets/SIP/RGB").iterdir()))
    run = visionkit.train(*TINY_LFSS, ONE, "dataset=rgbd_benchmark", "dataset.root=sets")
    assert {name: scores["images"] for name, scores in run.metrics["sets"].items()} == {"SIP": 4, "SSD": 5}
    again = visionkit.evaluate(f"weights={run.dir}", "dataset=rgbd_benchmark", "dataset.root=sets", "batch_size=4")
    assert again.metrics["sets"] == run.metrics["sets"]


def test_train_and_check_name_every_corrupt_image_before_the_first_step(scans, cli):
    shutil.copytree(scans, "data")
    broken = [min(Path("data/images", split).iterdir()) for split in ("train", "val")]
    for path in broken:
        path.write_bytes(path.read_bytes()[:900])
    trained, checked = cli("train", *TINY_SACS, "dataset.root=data", "output=run"), cli("check", "dataset.root=data")
    assert trained.code == checked.code == 1
    assert all(str(path) in trained.err and str(path) in checked.out for path in broken)
    assert not Path("run").exists()


def test_a_used_output_is_refused_and_untouched(sacs_run, scans, cli):
    before = {path: path.stat().st_mtime_ns for path in sacs_run.dir.rglob("*")}
    for command in (("train", f"dataset.root={scans}"), ("predict", f"weights={sacs_run.dir}", f"source={scans}")):
        assert "resume=" in cli(*command, f"output={sacs_run.dir}").err
    assert {path: path.stat().st_mtime_ns for path in sacs_run.dir.rglob("*")} == before


def test_a_run_that_is_still_training_cannot_be_resumed(sacs_run, cli, monkeypatch):
    monkeypatch.setattr(folders, "LOCK_WAIT", 0)
    with folders.locked(sacs_run.dir):
        assert "in use by another" in cli("train", f"resume={sacs_run.dir}", "trainer.max_epochs=99").err
    assert sacs_run.finished


def test_lightnings_own_settings_work(scans, cli):
    settings = "precision=bf16-mixed gradient_clip_val=1 num_sanity_val_steps=1 limit_val_batches=1 strategy=ddp"
    logger = "trainer.logger={_target_:lightning.pytorch.loggers.CSVLogger,save_dir:logs}"
    overrides = (f"trainer.{setting}" for setting in settings.split())
    run = visionkit.train(*TINY_SACS, ONE, f"dataset.root={scans}", "batch_size=4", logger, *overrides)
    assert run.metrics["images"] == 5 and list(Path("logs").rglob("metrics.csv"))
    assert not torch.distributed.is_initialized()


def test_batch_norm_forgets_its_initial_statistics_at_once(scans, tmp_path):
    run = visionkit.train(*TINY_SACS, ONE, f"dataset.root={scans}", "optimizer.ema=0", f"output={tmp_path}")
    assert weights(run)["backbone.stem.1.bn.running_var"].max() < 0.2  # pixels vary little; it starts at 1


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_files(scans, cli, monkeypatch):
    calls, real = [], DetectionLoss.__call__

    def failing(*arguments):
        calls.append(None)
        terms = real(*arguments)
        return terms | {"box": terms["box"] * (torch.nan if len(calls) == 4 else 1)}

    monkeypatch.setattr(DetectionLoss, "__call__", failing)
    outcome = cli("train", *TINY_SACS, f"dataset.root={scans}", "trainer.max_epochs=3", "output=run")
    assert outcome.code == 1 and "epoch 2: non-finite box" in outcome.err
    assert all(tensor.isfinite().all() for tensor in weights(Run(Path("run"))).values())
    assert cli("train", "resume=run").code == 0
    assert len(history(Run(Path("run")))) == 3


def test_minutes_fit_the_schedule_and_a_resume_keeps_the_time_used(scans, tmp_path, monkeypatch):
    now, real = [0.0], DetectionLoss.__call__

    def ten_seconds(*arguments):
        now[0] += 10
        return real(*arguments)

    class Time:
        monotonic = staticmethod(lambda: now[0])

    for module in (clock, sys.modules[visionkit.train.__module__]):
        monkeypatch.setattr(module, "time", Time)
    monkeypatch.setattr(DetectionLoss, "__call__", ten_seconds)
    run = visionkit.train(*TINY_SACS, f"dataset.root={scans}", "minutes=1.5", f"output={tmp_path}")
    rows = history(run)
    assert (rows[-1]["step"], rows[-1]["seconds"]) == ("9", "90.0")
    assert float(rows[-1]["lr"]) < 0.1 * float(rows[0]["lr"])
    now[0] += 1000
    visionkit.train(f"resume={tmp_path}", "minutes=2")
    assert (history(run)[-1]["step"], history(run)[-1]["seconds"]) == ("12", "120.0")


@pytest.mark.parametrize(
    ("kill", "length", "longer"),
    [
        (signal.SIGKILL, "trainer.max_epochs=8", "trainer.max_epochs=9"),
        (signal.SIGTERM, "trainer.max_steps=15", "trainer.max_steps=17"),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights_and_can_be_extended(scans, tmp_path, kill, length, longer):
    settings = *TINY_SACS, f"dataset.root={scans}", length, "augmentation=autoaugment", "workers=1"
    unbroken, killed = visionkit.train(*settings, f"output={tmp_path / 'a'}"), Run(tmp_path / "b")
    command = [sys.executable, "-m", "visionkit", "train", *settings, f"output={killed.dir}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None and not ((killed.dir / "history.csv").exists() and len(history(killed)) >= 3):
            time.sleep(0.02)
        os.killpg(process.pid, kill)
    assert process.returncode == -kill
    assert not killed.finished and visionkit.load(killed.dir)
    assert visionkit.train(f"resume={killed.dir}").metrics == unbroken.metrics
    torch.testing.assert_close(weights(killed), weights(unbroken), atol=0, rtol=0)
    assert [row["loss"] for row in history(killed)] == [row["loss"] for row in history(unbroken)]
    assert len(history(visionkit.train(f"resume={killed.dir}", longer))) == 9


def test_a_lucky_early_epoch_is_not_kept(rgbd, cli, monkeypatch):
    scores, finish = iter([0.9, 0.5, 0.7, *[0.6] * 99]), SaliencyScorer.finish

    def scripted(scorer):
        found = finish(scorer)
        found.metrics["s_measure"] = next(scores)
        return found

    saved, save = [], SaliencyModule.save
    monkeypatch.setattr(SaliencyScorer, "finish", scripted)
    monkeypatch.setattr(SaliencyModule, "save", lambda self, path: saved.append(self.global_step) or save(self, path))
    visionkit.train(*TINY_LFSS, dataset={"root": rgbd}, trainer={"max_epochs": 11, "limit_train_batches": 1})
    assert saved == [1, 2, 3]


def test_the_saved_model_is_the_one_that_was_validated_within_an_epoch(rgbd, cli):
    trainer = {"max_epochs": 1, "val_check_interval": 3}
    run = visionkit.train(*TINY_LFSS, dataset={"root": rgbd}, trainer=trainer, logger="csv")
    logged = pd.read_csv(run.dir / "csv/version_0/metrics.csv")["val/s_measure"].dropna()
    assert len(logged) == 2 and run.metrics["s_measure"] == pytest.approx(logged.max(), abs=1e-4)

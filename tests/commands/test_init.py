import shutil
from pathlib import Path

import pytest
from helpers import root_of

import visionkit

STILL = "trainer.max_steps=1", "optimizer.lr=0", "optimizer.ema=0.9999999", "optimizer.ema_ramp=1e-9"


@pytest.mark.parametrize(("task", "metric"), [("sacs", "map"), ("lfss", "s_measure")])
def test_a_run_starts_where_its_init_file_ended(task, metric, request, cli):
    first = request.getfixturevalue(f"{task}_run")
    second = visionkit.train(f"init={first.dir}", f"dataset.root={root_of(first)}", *STILL, "trainer.accelerator=cpu")
    assert second.metrics[metric] == pytest.approx(first.metrics[metric], abs=1e-4)
    assert visionkit.load(second.dir).pipeline.size == first.config["size"]


def test_images_that_trained_the_init_file_stay_out_of_the_test_score(sacs_run, scans, cli):
    shutil.copytree(scans, "set")
    for kind in ("images", "labels"):
        Path("set", kind, "test").mkdir()
        for path in sorted((root_of(sacs_run) / kind / "train").iterdir())[-3:]:
            shutil.copy(path, Path("set", kind, "test"))
    Path("set/data.yaml").write_text("names: [sac]")
    run = visionkit.train(f"init={sacs_run.dir}", "dataset.root=set", *STILL, "trainer.accelerator=cpu")
    assert (run.metrics["split"], run.metrics["left_out"]) == ("val", 3)


def test_a_file_that_does_not_fit_is_refused(sacs_run, lfss_run, scans, cli):
    assert "is a saliency model" in cli("train", f"init={lfss_run.dir}", f"dataset.root={scans}").err
    assert "fits only" in cli("train", f"init={sacs_run.dir}", f"dataset.root={scans}", "model.width=0.4").err
    assert not Path("runs").exists()

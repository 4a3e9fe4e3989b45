import shutil
from pathlib import Path

import pytest
import torch
from helpers import planned, root_of, write_set

import visionkit
from visionkit.models import ModelFile
from visionkit.workflows.build import build_modules
from visionkit.workflows.datasets import read_split_index

STILL = "trainer.max_steps=1", "optimizer.lr=0"


@pytest.mark.parametrize("task", ["sacs", "lfss"])
def test_a_run_starts_from_its_init_files_weights(task, request, cli):
    first = request.getfixturevalue(f"{task}_run")
    second = visionkit.train(f"init={first.dir}", f"dataset.root={root_of(first)}", *STILL, "trainer.accelerator=cpu")
    before, after = (dict(visionkit.load_network(run.dir).named_parameters()) for run in (first, second))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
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


def test_loaded_weights_get_the_lower_learning_rate_and_new_classes_the_full_one(sacs_run, tmp_path):
    write_set(tmp_path, {f"{n}.png": [("a", 5, 5, 50, 50), ("b", 60, 9, 90, 40)] for n in range(10)})
    (config,) = planned("experiments=sacs_lite", "scheduler=none", f"init={sacs_run.dir}", f"dataset.root={tmp_path}")
    module, _ = build_modules(config, read_split_index(config), ModelFile.open(sacs_run.dir))
    rates = {p: group["lr"] for group in module.configure_optimizers().param_groups for p in group["params"]}
    assert rates[module.network.neck.spp.cv1.conv.weight] == pytest.approx(0.1 * config["optimizer"]["lr"])
    assert rates[module.network.lead.outputs[0].conv.weight] == config["optimizer"]["lr"]

"""Model files, half-finished runs and half-finished sweeps, written by the released code itself."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import read_csv, weights

import visionkit
from visionkit import Run
from visionkit.detection import DetectionModule
from visionkit.saliency import SaliencyModule

RELEASED = "7c85df3"
WRITE = """
import shutil
from pathlib import Path

import numpy as np
import visionkit
from visionkit.commands import sweeps
from visionkit.commands.arguments import Arguments
from visionkit.commands.worker import Job
from visionkit.detection import synthetic as scans
from visionkit.saliency import synthetic as scenes
from visionkit.training.callbacks import LastCheckpoint

save = LastCheckpoint.on_train_epoch_end

def save_and_copy(self, trainer, module):
    save(self, trainer, module)
    if trainer.current_epoch == 1:  # what a kill in the third epoch leaves
        shutil.copytree(self.path.parents[2], f"{self.path.parents[2]}_half")

LastCheckpoint.on_train_epoch_end = save_and_copy
tiny = "pretrained=false size=64 trainer.accelerator=cpu trainer.max_epochs=3 -m seed=0,1"
for task, generate, words in (
    ("detection", scans.generate, "experiments=sacs_lite model.backbone=null model.width=0.05 model.depth=1"),
    ("saliency", scenes.generate, "experiments=lfss_lite model.backbone=test_convnext model.width=8"),
):
    sources = generate(Path(f"{task}_data"), {"train": 8, "val": 3})
    arguments = Arguments.parse(f"{tiny} {words} dataset.root={task}_data output={task}".split())
    run = sweeps.create_sweep(sweeps.plan(arguments)).runs[0]
    assert Job()(str(run.dir)) == 0
    results = visionkit.load(run.dir, precision="float32").stream(sources["source"], sources.get("depth"))
    values = [x.map if task == "saliency" else np.column_stack(x.candidates)[:20] for x in results]
    np.save(f"{task}.npy", np.concatenate(values))
"""


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "released"
    with FileLock(f"{root}.lock"):
        if not root.exists():
            archive = subprocess.run(["git", "archive", RELEASED], cwd=Path(__file__).parents[1], capture_output=True)
            if archive.returncode:
                pytest.skip(f"needs the git history, back to {RELEASED}")
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(root / "code", filter="data")
            variables = os.environ | {"PYTHONPATH": str(root / "code/src")}
            subprocess.run([sys.executable, "-c", WRITE], cwd=root, env=variables, check=True)
    return root


@pytest.mark.parametrize("task", ["detection", "saliency"])
def test_a_model_file_predicts_as_before_and_a_checkpoint_opens(released, task, cli):
    run, data = Run(released / task / "00_seed=0"), released / f"{task}_data"
    sources = (data / "val/RGB", data / "val/depth") if task == "saliency" else (data / "images/val",)
    results = visionkit.load(run.dir).stream(*sources)
    values = [x.map if task == "saliency" else np.column_stack(x.candidates)[:20] for x in results]
    assert np.concatenate(values) == pytest.approx(np.load(released / f"{task}.npy"), abs=1e-4)

    module = (SaliencyModule if task == "saliency" else DetectionModule).load_from_checkpoint(run.checkpoint)
    torch.testing.assert_close(module.state_dict(), torch.load(run.checkpoint)["state_dict"], atol=0, rtol=0)
    assert module.pipeline == visionkit.load(run.dir).pipeline


@pytest.mark.parametrize("task", ["detection", "saliency"])
def test_a_half_finished_sweep_resumes_to_the_weights_of_an_unbroken_run(released, task, cli, in_process):
    shutil.copytree(released / f"{task}_half", "sweep")
    sweep, unbroken = visionkit.sweep(resume="sweep"), Run(released / task / "00_seed=0")
    assert not sweep.failed and [row["seeds"] for row in read_csv("sweep/table.csv")] == ["2"]
    resumed = sweep.runs[0]
    for column in ("step", "lr", "loss"):
        assert resumed.history[column].tolist() == pytest.approx(unbroken.history[column].tolist(), rel=1e-5)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=1e-5, rtol=1e-4)


def test_a_finished_run_is_extended_but_not_on_other_pictures(released, cli):
    shutil.copytree(released / "detection/00_seed=0", "run")
    shutil.copytree(released / "detection_data", "data")
    first, second, *_ = sorted(Path("data/images/train").iterdir())
    shutil.copy(second, first)
    assert "another picture" in cli("train", "resume=run", "dataset.root=data", "trainer.max_epochs=4").err
    assert len(visionkit.train("resume=run", "minutes=9", "trainer.max_epochs=4").history) == 4

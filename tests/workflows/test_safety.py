"""No command loses what an earlier one made."""

import os
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from helpers import COMMAND, TINY_SACS, picture, put, read_csv, root_of, snapshot, wait_for

import visionkit
from visionkit import Run
from visionkit.workflows import folders


def cut(path):
    path.write_bytes(path.read_bytes()[:5000])


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\x01" * 4096)


@pytest.mark.parametrize(
    ("damage", "words", "message"),
    [
        (lambda: shutil.rmtree("run/checkpoints"), (), "init=run"),
        (lambda: cut(Path("run/checkpoints/last.ckpt")), (), "is damaged"),
        (lambda: overwrite(Path("run/checkpoints/last.ckpt")), (), "is damaged"),
        (lambda: put(min(Path("data/images/train").iterdir()), picture(0, (256, 224))), (), "another picture"),
        (lambda: None, ("dataset.root=dta",), "Did you mean 'data'"),
        (lambda: None, ("trainer.accelerator=abacus",), "abacus"),
        (lambda: None, ("trainer.limit_val_batches=1",), "validation chooses"),
        (lambda: None, ("trainer.max_epochs=3",), "24 epochs already"),
    ],
)
def test_a_refused_resume_changes_nothing(sacs_run, cli, damage, words, message):
    shutil.copytree(sacs_run.dir, "run")
    shutil.copytree(root_of(sacs_run), "data")
    damage()
    before = snapshot("run")
    outcome = cli("train", "resume=run", "dataset.root=data", "trainer.max_epochs=25", *words)
    assert outcome.code == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert snapshot("run") == before


def test_a_resume_that_fails_before_its_first_checkpoint_leaves_the_run_finished(scans, cli):
    run = visionkit.train(*TINY_SACS, dataset={"root": scans}, trainer={"max_epochs": 1}, output="run")
    config = run.config
    with pytest.raises(RuntimeError, match="val/mAP"):
        mistyped = "callbacks=early_stopping", "callbacks.early_stopping.monitor=val/mAP"
        visionkit.train("resume=run", "trainer.max_epochs=2", *mistyped)
    assert run.finished and run.config == config


def test_a_model_file_that_a_kill_kept_from_being_written_is_made_up_for(scans, cli):
    run = visionkit.train(*TINY_SACS, dataset={"root": scans}, trainer={"max_epochs": 1}, output="run")
    model = (run.dir / "model.safetensors").read_bytes()
    for name in ("model.safetensors", "metrics.json"):
        (run.dir / name).unlink()
    assert visionkit.train(resume="run").finished and (run.dir / "model.safetensors").read_bytes() == model


def test_a_folder_that_one_command_holds_is_refused_to_every_other(sacs_run, scans, cli):
    model, data = f"weights={sacs_run.dir}", f"dataset.root={scans}"
    with folders.claim({"command": "predict", "output": "out"}) as run:
        run.save_config({"command": "predict"})
        before = snapshot("out")
        for words in (
            *(
                ("train", data),
                ("train", "-m", data, "seed=0,1"),
                ("check", data),
                ("demo",),
                ("evaluate", model, data),
            ),
            *(
                ("predict", model, f"source={scans}"),
                ("export", model, "format=openvino"),
                ("report", f"runs={sacs_run.dir}"),
            ),
        ):
            assert "in use by another" in cli(*words, "output=out").err, words
        assert snapshot("out") == before


def test_outputs_beside_the_users_files_hide_only_themselves(sacs_run, scans, cli):
    shutil.copytree(scans / "images/val", "farm/monday")
    assert cli("predict", f"weights={sacs_run.dir}", "source=farm/monday", "output=farm/monday").code == 0
    put(Path("farm/monday/later.png"), picture(0))
    for source in ("farm", "farm/monday", "farm/**/*.*g"):
        run = visionkit.predict(weights=sacs_run.dir, source=source)
        assert len(read_csv(run.dir / "counts.csv")) == 6


def test_ctrl_c_exits_with_130_and_the_run_resumes(scans, tmp_path):
    words = "train", *TINY_SACS, f"dataset.root={scans}", "trainer.max_epochs=9999", f"output={tmp_path}"
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell starts background jobs deaf to it
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, preexec_fn=interruptible) as process:
        wait_for((tmp_path / "samples.png").exists)
        os.kill(process.pid, signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    epochs = len(Run(tmp_path).history) + 1
    assert len(visionkit.train(resume=tmp_path, trainer={"max_epochs": epochs}).history) == epochs

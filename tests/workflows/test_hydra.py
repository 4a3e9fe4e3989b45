"""What people know from Hydra, and the typed keywords."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY_LFSS, TINY_SACS, planned, put
from hypothesis import given
from hypothesis import strategies as st

import visionkit
from visionkit import Run
from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose


def test_cfg_and_info_print_and_write_nothing(rgbd, cli):
    config = yaml.safe_load(
        cli("train", f"dataset.root={rgbd}", "trainer.max_steps=7", "--cfg", "job", "--resolve").out
    )
    assert (config["task"], config["trainer"]["max_steps"], config["dataset"]["root"]) == ("saliency", 7, str(rgbd))
    assert yaml.safe_load(cli("train", "experiments=sacs", "-c", "job", "-p", "scheduler").out)["final"] == 0.2
    assert "experiments/sacs_lite" in cli("train", "experiments=sacs_lite", "--info", "defaults").out
    assert "threshold:" in cli("predict", "--cfg", "job").out
    assert not list(Path().iterdir())


def test_tab_completion_in_bash(tmp_path):
    script = """
        eval "$(visionkit -sc install=bash)"
        for COMP_LINE in "visionkit tr" "visionkit train experiments=sacs_l" "visionkit predict thre"; do
            COMP_CWORD=$(($(wc -w <<< "$COMP_LINE") - 1))
            hydra_bash_completion
            echo "${COMPREPLY[@]}"
        done
    """
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=variables, cwd=tmp_path)
    assert done.stdout.split() == ["train", "experiments=sacs_lite", "threshold="]


def test_groups_take_stock_classes_with_only_their_own_arguments(rgbd, cli):
    put(Path("own/optimizer/rmsprop.yaml"), "_target_: torch.optim.RMSprop\nlr: 0.001\nalpha: 0.9")
    put(Path("own/scheduler/decay.yaml"), "_target_: torch.optim.lr_scheduler.ExponentialLR\ngamma: 0.5")
    groups = (
        "optimizer=rmsprop",
        "scheduler=decay",
        "logger=csv",
        "callbacks=[early_stopping,model_checkpoint,lr_monitor]",
    )
    never_better = "callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=1"
    words = *TINY_LFSS, "-cd", "own", *groups, *never_better, "optimizer.lr=0.004", "trainer.limit_train_batches=1"
    assert cli("train", *words, f"dataset.root={rgbd}", "hydra.run.dir=run", "hydra.job.chdir=true").code == 0
    run = Run(Path("run"))
    assert run.history["lr"].tolist() == pytest.approx([0.004, 0.002, 0.001])
    assert "square_avg" in torch.load(run.checkpoint)["optimizer_states"][0]["state"][0]
    assert len(list(run.dir.glob("checkpoints/epoch=*.ckpt"))) == 1 and not (run.dir / "tensorboard").exists()
    assert (run.dir / "csv/version_0/metrics.csv").exists() and (run.dir / ".hydra/overrides.yaml").exists()


def test_a_moved_run_logs_into_its_new_place(scans, cli):
    visionkit.train(*TINY_SACS, dataset={"root": scans}, trainer={"max_epochs": 1}, output=Path("a"))
    Path("a").rename("b")
    assert len(visionkit.train(resume=Path("b"), trainer={"max_epochs": 2}).history) == 2
    assert not Path("a").exists() and len(list(Path("b/tensorboard").glob("events*"))) == 2


def test_earlier_names_of_settings_still_work(cli):
    put(Path("experiments/mine.yaml"), "defaults: [sacs_lite]\noptimizer: {backbone_rate: 0.7, schedule: {final: 0.5}}")
    (config,) = planned("experiments=mine", "dataset.root=.", "optimizer.schedule.warmup_share=0.3")
    assert config["optimizer"]["backbone_lr_factor"] == 0.7 and "schedule" not in config["optimizer"]
    assert (config["scheduler"]["final"], config["scheduler"]["warmup_fraction"]) == (0.5, 0.3)
    (config,) = planned("experiments=mine", "dataset.root=.", "optimizer.backbone_rate=0.9")
    assert config["optimizer"]["backbone_lr_factor"] == 0.9


@given(st.text(" ,=[]{}()'\"\\$:~#돼a1", min_size=1).map(lambda text: f"x{text}"))
def test_any_path_arrives_as_it_was_given(text):
    for arguments in (Arguments.parse([f"source={text}"]), Arguments.parse([], {"source": Path(text)})):
        assert arguments.value("source") == text


def test_keywords_equal_words(tmp_path):
    root = tmp_path / "a, [b] ${c}"
    words = "experiments=sacs", f"dataset.root={root}", "model.anchors=fit", "augmentation.hsv=[0,0,0.1]", "size=96"
    keywords = {
        **{"experiments": "sacs", "dataset": {"root": root}, "model": {"anchors": "fit"}},
        **{"augmentation": {"hsv": (0, 0, 0.1)}, "size": 96, "seed": None},
    }
    config = compose("train", Arguments.parse([], keywords))
    assert config == compose("train", Arguments.parse(words)) and config["dataset"]["root"] == str(root)
    with pytest.raises(visionkit.VisionkitError, match="Give its class"):
        visionkit.train(model=torch.nn.Identity())


def test_a_dataset_file_needs_only_its_root_and_output_interpolates(rgbd, cli):
    put(Path("own/dataset/mine.yaml"), f"root: {rgbd}")
    words = "-cd", "own", "dataset=mine", "dataset.seed=4", "output=runs/${seed}", "trainer.max_steps=1", "seed=7"
    run = visionkit.train(*words, *TINY_LFSS[1:], loss=visionkit.saliency.saliency_loss, optimizer="adamw")
    assert (run.dir, run.config["task"], run.config["dataset"]["seed"]) == (Path("runs/7"), "saliency", 4)
    assert run.config["optimizer"]["lr"] == 0.003  # the chosen file's, and not the experiment's
    assert yaml.safe_load(cli("train", "resume=runs/7", "minutes=3", "--cfg", "job").out)["minutes"] == 3
    assert Arguments.parse([], {"model": {"_target_": Path}}).values == {"model._target_": "'pathlib.Path'"}

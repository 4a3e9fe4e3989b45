"""Two CPU ranks, through the real command."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import COMMAND, TINY_SACS, picture, put, scores_of, weights, write_labels
from safetensors.torch import load_file

import visionkit
from visionkit.detection import YOLOv7
from visionkit.errors import FileError
from visionkit.media.images import read_image
from visionkit.runtime.model_file import read_model, write_model
from visionkit.workflows.runs import Run


def test_two_ranks_score_an_odd_set_like_one(lfss_run, cli):
    root = lfss_run.config["dataset"]["root"]
    assert (
        cli(
            "evaluate",
            f"weights={lfss_run.dir}",
            f"dataset.root={root}",
            "trainer.devices=2",
            "trainer.accelerator=cpu",
            "output=two",
        ).code
        == 0
    )
    assert scores_of(Run(Path("two"))) == pytest.approx(scores_of(lfss_run), abs=1e-5)


def test_a_rank_that_detects_nothing(sacs_run, cli):
    # With a raised bar for objectness, blank frames give no box at all. They are every second one: rank 1's.
    frames = sorted(Path(sacs_run.config["dataset"]["root"], "images/val").iterdir())
    for position, frame in enumerate(frames):
        put(
            Path(f"data/val/{position}.png"),
            read_image(frame) if position % 2 == 0 else picture(0, (256, 224)) * 0 + 114,
        )
    write_labels(Path("data/val"), "voc", {f"{n}.png": [("sac", 60, 60, 99, 99)] for n in range(9)}, (256, 224))
    card, state = read_model(sacs_run.dir / "model.safetensors")
    network = YOLOv7(**card.arguments)
    network.load_state_dict(state)
    for output in network.lead.outputs:
        output.conv.bias.data[4::6] -= 5
    write_model(Path("shy.safetensors"), network, card)
    found = [len(result.candidates.scores) for result in visionkit.load("shy.safetensors").stream("data")]
    assert sum(found[1::2]) == 0 < sum(found[::2])
    common = "weights=shy.safetensors", "dataset.root=data", "trainer.accelerator=cpu"
    one, two = (scores_of(visionkit.evaluate(*common, f"trainer.devices={devices}")) for devices in (1, 2))
    assert two == pytest.approx(one) and two["images"] == 9


def test_a_steps_gradient_is_the_sum_over_its_images_on_any_number_of_ranks(scans, cli):
    """Batch norm and the loss's means act per forward pass, so all runs pass single images. Plain SGD then moves the
    weights by the gradient itself."""
    sgd = "optimizer=yolov7", "optimizer.ema=0", "optimizer.weight_decay=0", "optimizer.schedule.warmup_epochs=0"
    common = *TINY_SACS, *sgd, f"dataset.root={scans}", "trainer.max_steps=1", "size=128"

    def stepped(*overrides):
        state = load_file(visionkit.train(*common, *overrides).dir / "model.safetensors")
        return torch.cat([value.flatten() for name, value in state.items() if name.endswith(("weight", "bias"))])

    start = stepped("batch_size=1", "optimizer.lr=0")
    accumulated = stepped("batch_size=1", "trainer.accumulate_grad_batches=4") - start
    torch.testing.assert_close(
        stepped("batch_size=2", "trainer.accumulate_grad_batches=2", "trainer.devices=2") - start,
        accumulated,
        atol=1e-5,
        rtol=1e-2,
    )
    pair = stepped("batch_size=1", "trainer.accumulate_grad_batches=2") - start
    torch.testing.assert_close(stepped("batch_size=2", "trainer.devices=2") - start, pair, atol=1e-5, rtol=1e-2)
    # One image's gradient is the same alone as in an unfinished group of four: nothing divides the sum.
    alone = stepped("batch_size=1") - start
    assert alone.abs().max() > 1e-3
    torch.testing.assert_close(
        stepped("batch_size=1", "trainer.accumulate_grad_batches=4", "trainer.limit_train_batches=1") - start, alone
    )


OWN_LOSS = """
import os
from visionkit.detection import DetectionLoss

def loss(output, targets):
    if os.environ.get("LOCAL_RANK") == "1":
        raise ValueError("rank one is unwell")
    return DetectionLoss()(output, targets)
"""


def test_torchrun_and_srun_start_it_and_agree(scans, cli):
    words = "train", *TINY_SACS, f"dataset.root={scans}", "trainer.max_epochs=2"
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"
    done = subprocess.run([*torchrun, *COMMAND[1:], *words, "trainer.devices=2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (folder,) = Path("runs").iterdir()
    assert done.stdout.count("on 2 × cpu") == 1 and Run(folder).metrics["images"] == 5

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        step = {"MASTER_PORT": probe.getsockname()[1], "SLURM_NODELIST": "localhost", "SLURM_JOB_NAME": "job"}
    step |= {"SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_NODEID": 0, "SLURM_JOB_ID": 1}
    variables = [step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in (0, 1)]
    tasks = [
        subprocess.Popen([*COMMAND, *words, "output=srun"], env=os.environ | {k: str(x) for k, x in own.items()})
        for own in variables
    ]
    assert [task.wait() for task in tasks] == [0, 0]
    torch.testing.assert_close(weights(Run(Path("srun"))), weights(Run(folder)), atol=0, rtol=0)


def test_when_one_rank_fails_all_end_and_its_error_is_shown(scans, cli):
    put(Path("unwell.py"), OWN_LOSS)
    outcome = cli("train", *TINY_SACS, f"dataset.root={scans}", "loss._target_=unwell.loss", "trainer.devices=2")
    assert (outcome.code, outcome.err) == (1, "error: ValueError: rank one is unwell\n")


def test_a_gpu_that_cannot_be_used_is_named(scans, cli, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, stand_in in {"is_available": lambda: False, "device_count": lambda: 1, "init": too_old}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    outcome = cli("train", *TINY_SACS, f"dataset.root={scans}", "trainer.max_steps=1", "trainer.accelerator=auto")
    assert "a GPU that torch cannot use" in outcome.out and "driver on your system is too old" in outcome.out


def test_a_file_error_in_a_loader_process_is_one_line(scans, cli, monkeypatch):
    def unreadable(path, _):
        raise FileError(path, "is gone")

    monkeypatch.setattr("visionkit.detection.data.dataset.read_image", unreadable)
    outcome = cli("train", *TINY_SACS, f"dataset.root={scans}", "workers=1", "cache_mb=0")
    assert re.fullmatch(rf"error: {scans}/images/train/\w+\.png: is gone\n", outcome.err)


def test_a_batch_that_cannot_be_shared_out_is_refused_also_inside_a_slurm_allocation(scans, cli, monkeypatch):
    for name, value in {"SLURM_NTASKS": 1, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_JOB_NAME": "job"}.items():
        monkeypatch.setenv(name, str(value))
    outcome = cli("train", *TINY_SACS, f"dataset.root={scans}", "batch_size=3", "trainer.devices=2")
    assert outcome.code == 1 and "cannot be divided among 2 devices" in outcome.err

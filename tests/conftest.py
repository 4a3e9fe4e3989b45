import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import submitit  # noqa: F401 (its first import closes all logging handlers, and with them one of pytest's streams)
import torch
from filelock import FileLock
from helpers import TINY_LFSS, TINY_SACS
from hypothesis import settings
from safetensors.torch import load_file

import visionkit
from visionkit.cli.main import main
from visionkit.detection import YOLOv7, synthetic
from visionkit.detection.network.official import from_official
from visionkit.saliency import synthetic as scenes
from visionkit.workflows.fit import fit
from visionkit.workflows.runs import Run

# Sums depend on the number of threads, so with one the tiny models train alike on every machine and in every process.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ["NOTEBOOK_MINUTES"] = "0.02"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("VISIONKIT_DATA"):
        pytest.skip("needs real data: set VISIONKIT_DATA to the folder that holds ultrasound, bccd, nlpr and ecssd")
    return Path(os.environ["VISIONKIT_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def reference(data):
    return data.parent / "reference"


@pytest.fixture
def official(reference):
    """A narrow E6E with the weights that the official code trained on bccd."""
    network = YOLOv7(num_classes=3, width=0.1).eval()
    network.load_state_dict(from_official(load_file(reference / "yolov7" / "weights.safetensors")))
    return network


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        root = logging.getLogger()
        level, handlers = root.level, root.handlers[:]
        code = main([str(word) for word in words])
        root.setLevel(level)  # Hydra's --info sets up logging for the rest of its process
        root.handlers[:] = handlers
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def in_process(monkeypatch):
    """Sweeps do their jobs in this process, which saves starting one for each."""

    def run_here(run, config, *_):
        return fit(config, run, time.monotonic())

    monkeypatch.setattr("visionkit.workflows.jobs.run_apart", run_here)


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    synthetic.generate(root, {"train": 16, "val": 5})
    return root


@pytest.fixture(scope="session")
def rgbd(tmp_path_factory):
    root = tmp_path_factory.mktemp("rgbd")
    scenes.generate(root, {"train": 16, "val": 5})
    return root


def trained_once(tmp_path_factory, name, generate, *settings):
    """A run that all of pytest's processes share. In the folder VISIONKIT_TEST_RUNS, it is kept for later test runs."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    root = Path(os.environ.get("VISIONKIT_TEST_RUNS", base), f"{name}_run")
    with FileLock(f"{root}.lock"):
        if not root.exists():
            generate(root / "data", {"train": 64, "val": 9})
            visionkit.train(*settings, f"dataset.root={root / 'data'}", f"output={root / 'run'}")
    return Run(root / "run")


@pytest.fixture(scope="session")
def sacs_run(tmp_path_factory):
    """A detector that has learned enough to count something."""
    settings = (
        "size=96",
        "model.width=0.1",
        "trainer.max_epochs=24",
        "trainer.check_val_every_n_epoch=10",
        "optimizer.lr=0.01",
        "augmentation.mosaic=0",
        "augmentation.scale=0.25",
    )
    return trained_once(tmp_path_factory, "sacs", synthetic.generate, *TINY_SACS, *settings)


@pytest.fixture(scope="session")
def lfss_run(tmp_path_factory):
    """Depth keeps its polarity, which a tiny network from a random start needs to learn in so few steps."""
    settings = "model.width=16", "trainer.max_epochs=8", "trainer.check_val_every_n_epoch=4"
    settings += "augmentation.invert_depth=0", "augmentation.drop_depth=0"
    return trained_once(tmp_path_factory, "lfss", scenes.generate, *TINY_LFSS, *settings)

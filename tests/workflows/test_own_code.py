"""A user's own network, block, loss and augmentation, from a file of their own."""

import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY_LFSS, TINY_SACS, put

import visionkit
from visionkit import Run
from visionkit.saliency import SaliencyModule

MINE = """
import torch
from torch import nn


class LFSS(nn.Module):
    def __init__(self, channels=4, depth=3, width=5):
        super().__init__()
        assert (depth, width) == (3, 5), "these are neither the data's nor the recipe's to set"
        self.layers = nn.Sequential(nn.Conv2d(4, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, 1, 1))

    def forward(self, rgb, depth):
        return self.layers(torch.cat([rgb, depth], 1))


class Gate(nn.Module):
    def __init__(self, channels, start=1.0):
        super().__init__()
        self.gain = nn.Parameter(torch.full((channels, 1, 1), start))

    def forward(self, x):
        return x * self.gain


class Loss(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.temperature = nn.Parameter(torch.tensor(start))

    def forward(self, logits, masks):
        return nn.functional.binary_cross_entropy_with_logits(logits / self.temperature, masks)


def invert(image, depth, mask, rng, note):
    open(note, "a").write(".")
    return 255 - image, depth, mask


def drop_boxes(image, boxes, labels, rng):
    return image, boxes[:0], labels[:0]
"""


@pytest.fixture
def mine(cli):
    put(Path("mine.py"), MINE)
    sys.path_importer_cache.clear()
    yield
    sys.modules.pop("mine", None)


def test_network_loss_and_augmentation_go_through_every_command(mine, rgbd, cli):
    own = "model._target_=mine.LFSS", "loss._target_=mine.Loss", "loss.start=2.0"
    own += "augmentation._target_=mine.invert", "augmentation.note=note.txt"
    words = f"dataset.root={rgbd}", "size=64", "trainer.max_epochs=1", "trainer.accelerator=cpu"
    assert cli("train", "-m", *own, *words, "model.channels=6", "output=sweep").code == 0
    (run,) = visionkit.Sweep(Path("sweep")).runs
    assert Path("note.txt").read_text() == "." * 16
    assert torch.load(run.checkpoint)["state_dict"]["loss.temperature"] != 2

    sys.modules.pop("mine", None)
    weights, source = f"weights={run.dir}", (f"source={rgbd}/val/RGB", f"depth={rgbd}/val/depth")
    assert "code=mine" in cli("predict", weights, *source).err and "mine" not in sys.modules
    assert cli("predict", weights, *source, "code=mine.py").code == 0
    assert cli("export", weights, "format=openvino", "code=mine", "output=export").code == 0
    for model in ((weights, "code=mine"), ("weights=export",)):
        again = visionkit.evaluate(*model, dataset={"root": rgbd}).metrics
        assert again["s_measure"] == pytest.approx(run.metrics["s_measure"], abs=1e-3)
    assert SaliencyModule.load_from_checkpoint(run.checkpoint, code="mine").network.layers[0].out_channels == 6
    assert "code=mine" in cli("train", f"init={run.dir}", *words).err
    assert cli("train", f"init={run.dir}", "code=mine", "loss._target_=mine.Loss", "loss.start=1.0", *words).code == 0


def test_one_part_is_replaced_from_the_config_and_saved(mine, rgbd, cli):
    part = "model.parts.csa={_target_:mine.Gate,start:3.0}"
    words = *TINY_LFSS, f"dataset.root={rgbd}", "trainer.max_steps=1", "model.activation={_target_:torch.nn.GELU}"
    assert cli("train", *words, part, "output=run").code == 0
    modules = list(visionkit.load_network("run", code="mine").modules())
    gates = [module for module in modules if type(module).__name__ == "Gate" and hasattr(module, "gain")]
    assert len(gates) == 4 and float(gates[0].gain.detach().mean()) == pytest.approx(3, abs=0.1)
    assert not any(type(module).__name__ == "CSA" for module in modules)


def test_an_extra_augmentation_follows_ours(mine, scans, cli):
    extra = "augmentation.extra={_target_:mine.drop_boxes}"
    assert cli("train", *TINY_SACS, f"dataset.root={scans}", "trainer.max_steps=2", extra, "output=run").code == 0
    assert Run(Path("run")).history["box"].tolist() == [0]

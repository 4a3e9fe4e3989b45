"""Users' classes in model files."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import picture
from safetensors.torch import save_file

import visionkit
from visionkit import VisionkitError
from visionkit.detection import DetectionPipeline, YOLOv7
from visionkit.runtime.model_file import ModelCard, write_model
from visionkit.runtime.network import infer
from visionkit.saliency import SaliencyPipeline

SOURCE = """
from pathlib import Path
from torch import nn
from torch.nn import Linear
from visionkit.detection import YOLOv7 as Ours

Path("imported").touch()

class LFSS(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.width, self.layers = width, nn.Sequential(nn.Conv2d(3, width, 1), nn.Conv2d(width, 1, 1))

    def forward(self, rgb):
        return [self.layers(rgb), rgb]

class YOLOv7(Ours):
    def infer(self, images):
        return super().infer(1 - images)

class Wrapped(nn.Module):
    def __init__(self, hidden=0.05):
        super().__init__()
        self.inner = Ours(1, hidden, 1, 3)

    def forward(self, images):
        return self.inner(images)

class Block(nn.Conv2d):
    def __init__(self, c1, c2, side=1):
        super().__init__(c1, c2, side, padding=side // 2)
"""
BOXES, MAPS = DetectionPipeline(64, ["sac"], [0]), SaliencyPipeline(64, depth=False)
SMALL = {"num_classes": 1, "width": 0.05, "depth": 1, "levels": 3}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = __import__("mine")
    del sys.modules["mine"]
    Path("imported").unlink()
    yield module
    sys.modules.pop("mine", None)


def saved(network, pipeline):
    task = "detection" if pipeline is BOXES else "saliency"
    write_model(Path("model.safetensors"), network, ModelCard.of(task, network, pipeline, {}))
    return Path("model.safetensors")


@pytest.mark.parametrize(
    ("make", "pipeline"),
    [
        (lambda mine: mine.LFSS(6), MAPS),
        (lambda mine: mine.YOLOv7(**SMALL), BOXES),
        (lambda mine: mine.Wrapped(), BOXES),
        (lambda mine: YOLOv7(**SMALL, parts={"elan": partial(mine.Block, side=3)}), BOXES),
    ],
    ids=["named like ours", "subclass", "no infer", "part"],
)
def test_own_code_runs_only_when_it_is_named(mine, make, pipeline):
    network = make(mine).eval()
    path, inputs = saved(network, pipeline), pipeline.example()
    with pytest.raises(VisionkitError, match=r"add code=mine or code=PATH/TO/mine\.py"):
        visionkit.load(path)
    assert not Path("imported").exists()
    for named in ({"code": "mine"}, {"code": [Path("mine.py")]}, {"network": network}):
        model = visionkit.load(path, **named)
        torch.testing.assert_close(model.engine.infer(*inputs), infer(network, pipeline, *inputs), atol=1e-3, rtol=1e-3)
    assert visionkit.load_network(path, code="mine.py").state_dict().keys() == network.state_dict().keys()
    assert model.predict(picture(0)).plot().shape == np.shape(picture(0))


def test_a_plain_networks_logits_become_a_map(mine):
    network = mine.LFSS()
    torch.nn.init.zeros_(network.layers[1].weight)
    torch.nn.init.constant_(network.layers[1].bias, -1.0)
    result = visionkit.load(saved(network, MAPS), network=network).predict(picture(0))
    np.testing.assert_allclose(result.map, 1 / (1 + np.e), atol=1e-5)


def test_a_class_can_be_given_and_unsaved_arguments_need_an_instance(mine):
    assert visionkit.load_network(saved(mine.LFSS(6), MAPS), network=mine.LFSS).width == 6
    with pytest.raises(VisionkitError, match="network=my_network"):
        visionkit.load(saved(mine.Wrapped(0.1), BOXES), code="mine")


def test_torchs_modules_need_no_code(mine):
    network = YOLOv7(**SMALL, activation=torch.nn.LeakyReLU(0.3), exit_activation=torch.nn.PReLU)
    assert repr(visionkit.load_network(saved(network, BOXES))) == repr(network)


@pytest.mark.parametrize("name", ["mine.Path", "mine.Ours", "torch.nn.init.zeros_", "visionkit.train", "os.getcwd"])
def test_only_module_classes_of_the_named_code_are_built(mine, name):
    card = ModelCard("detection", "YOLOv7", SMALL | {"activation": {"_target_": name}}, vars(BOXES), {})
    write_model(Path("model.safetensors"), YOLOv7(**SMALL), card)
    with pytest.raises(VisionkitError, match=r"defines no nn\.Module"):
        visionkit.load("model.safetensors", code="mine")


def test_a_run_without_a_checksum_tells_its_class_by_its_config(mine):
    network = mine.YOLOv7(**SMALL)
    card = ModelCard("detection", "YOLOv7", network.arguments, vars(BOXES), {})
    save_file(network.state_dict(), "model.safetensors", {"visionkit": card.to_json()})
    Path("config.yaml").write_text(json.dumps({"model": {"_target_": "mine.YOLOv7"}}))
    with pytest.raises(VisionkitError, match="code=mine"):
        visionkit.load(".")
    assert type(visionkit.load_network(".", code="mine")).__module__ == "mine"

"""Files laid out as the official ones are: a whole module in half precision, pickled under the official class names."""

import re
import sys

import pytest
import torch
from helpers import BLOOD_CELLS, TINY, pickle_official, picture, write_set
from safetensors.torch import load_file
from torch import nn

import visionkit
from visionkit.runtime.model_file import read_model


@pytest.fixture(scope="module")
def state(reference):
    return load_file(reference / "yolov7" / "weights.safetensors")


@pytest.fixture(scope="module")
def training_file(state, tmp_path_factory):
    return pickle_official(tmp_path_factory.mktemp("official") / "yolov7-e6e_training.pt", state, ema=True)


def deployed(state):
    """Without the auxiliary head, and with the implicit vectors inside the last convolutions."""
    state = {key: value.float() for key, value in state.items()}
    for level in range(4):
        add, multiply = (state.pop(f"model.265.{name}.{level}.implicit").flatten() for name in ("ia", "im"))
        weight, bias = state[f"model.265.m.{level}.weight"], state[f"model.265.m.{level}.bias"]
        bias += weight.flatten(1) @ add
        bias *= multiply
        weight *= multiply[:, None, None, None]
    return {k.replace("l.265", "l.261"): v for k, v in state.items() if not re.match(r"model\.(26[1-4]|265\.m2)", k)}


@pytest.mark.parametrize("kind", ["training", "deployed"])
def test_both_kinds_of_file_give_the_official_codes_output(kind, state, training_file, reference, tmp_path):
    path = training_file if kind == "training" else pickle_official(tmp_path / "yolov7-e6e.pt", deployed(state))
    model, sample = visionkit.load(path, precision="float32"), load_file(reference / "yolov7" / "sample.safetensors")
    assert model.pipeline.names == BLOOD_CELLS and "models" not in sys.modules
    torch.testing.assert_close(model.engine.infer(sample["images"] / 255), sample["decoded"], atol=5e-3, rtol=0)


def test_evaluate_takes_the_file_and_a_size(training_file, data, tmp_path):
    run = visionkit.evaluate(f"weights={training_file}", f"dataset.root={data}/bccd", "size=320", f"output={tmp_path}")
    assert run.metrics["map50"] == pytest.approx(0.8537 - 0.005, abs=0.003)  # the reference's figure for 256×320


def test_a_modified_network_keeps_its_activations_and_upsampling(state, tmp_path):
    layers = {"model.1.act": nn.SiLU(), "model.12.act": nn.Mish(), "model.114": nn.Upsample(None, 2, "bicubic")}
    arguments = visionkit.load_network(pickle_official(tmp_path / "a.pt", state, **layers)).arguments
    assert [arguments[key] for key in ("activation", "exit_activation", "upsampling")] == ["silu", "mish", "bicubic"]


def test_other_networks_and_cut_files_are_refused(state, training_file, tmp_path):
    pickle_official(tmp_path / "w6.pt", {key.replace("l.265", "l.122"): value for key, value in state.items()})
    (tmp_path / "cut.pt").write_bytes(training_file.read_bytes()[:100_000])
    for name in ("w6.pt", "cut.pt"):
        with pytest.raises(visionkit.VisionkitError, match="not an official YOLOv7-E6E"):
            visionkit.load(tmp_path / name)


def test_fine_tuning_keeps_known_classes_and_says_what_is_new(training_file, official, cli, tmp_path):
    write_set(tmp_path / "set", {f"{n}.png": [("WBC", 5, 5, 50, 50), ("sac", 60, 9, 90, 40)] for n in range(10)})
    still = "optimizer.lr=0", "trainer.max_steps=1", "batch_size=2", "augmentation=none"
    outcome = cli("train", "experiments=sacs", f"init={training_file}", "dataset.root=set", *TINY, *still, "output=run")
    assert "Starting fresh: the class sac." in outcome.out and "upsampling is now bicubic" in outcome.out
    card, weights = read_model(tmp_path / "run/model.safetensors")
    assert card.pipeline["names"] == ["WBC", "sac"] and card.arguments["exit_activation"] == "mish"
    theirs = official.state_dict()
    assert torch.equal(weights["neck.spp.cv1.conv.weight"], theirs["neck.spp.cv1.conv.weight"])
    for name in ("lead.outputs.1.conv.bias", "lead.outputs.1.multiply.implicit", "auxiliary.outputs.0.bias"):
        assert torch.equal(weights[name].view(3, 7)[:, :6], theirs[name].view(3, 8)[:, [0, 1, 2, 3, 4, 7]])
    assert visionkit.load("run").predict(picture(0)).names == ["WBC", "sac"]

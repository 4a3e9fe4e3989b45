import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import picture
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import visionkit
from visionkit.detection import YOLOv7
from visionkit.training.callbacks import SafeCheckpointIO


def rewritten(run, path, change):
    with safe_open(run.dir / "model.safetensors", "pt") as file:
        card = json.loads(file.metadata()["visionkit"])
    change(card)
    save_file(load_file(run.dir / "model.safetensors"), path, {"visionkit": json.dumps(card)})
    return path, card


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card.update(format_version=2, novelty=1), "newer visionkit"),
        (lambda card: card.update(network="os.system"), "not ours"),
        (lambda card: card.update(task="os"), "Unknown task"),
        (lambda card: card["arguments"].update(backbone="hf-hub:someone/model"), "timm has no model"),
        (lambda card: card["arguments"].update(pretrained=True), "does not fit"),
        (lambda card: card["arguments"].update(width=0.3), "does not fit"),
        (lambda card: card.pop("pipeline"), "not a visionkit model"),
    ],
)
def test_unusable_model_files_are_refused(sacs_run, tmp_path, change, message):
    with pytest.raises(visionkit.VisionkitError, match=message):
        visionkit.load(rewritten(sacs_run, tmp_path / "m.safetensors", change)[0])


def test_a_users_own_network_loads_when_it_is_given(sacs_run, tmp_path):
    path, card = rewritten(sacs_run, tmp_path / "m.safetensors", lambda card: card.update(network="Mine"))
    network = YOLOv7(**card["arguments"])
    visionkit.load(path, network=network)  # which must leave it fit for another call
    own, plain = visionkit.load(path, network=network), visionkit.load(sacs_run.dir)
    assert np.array_equal(own.predict(picture(0)).candidates.scores, plain.predict(picture(0)).candidates.scores)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_refused_without_running(tmp_path):
    torch.save({"model": Touch(tmp_path / "ran")}, tmp_path / "a.pt")
    (tmp_path / "b.safetensors").write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    for read in (visionkit.load, SafeCheckpointIO().load_checkpoint):
        for name in ("a.pt", "b.safetensors"):
            with pytest.raises(visionkit.VisionkitError, match=name):
                read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_help_loads_no_torch_and_prediction_no_lightning_or_hydra(sacs_run, lfss_run, tmp_path):
    program = f"""
import sys, visionkit
from visionkit.cli.main import main
main(["--help"])
assert "torch" not in sys.modules
import numpy, visionkit.blocks
for run in {[str(sacs_run.dir), str(lfss_run.dir)]}:
    visionkit.load(run).predict(numpy.zeros((40, 50, 3), "uint8"), depth="none")
assert "hydra" not in sys.modules
assert main(["predict", "weights=" + run, "source=" + run + "/samples.png", "depth=none", "output={tmp_path}"]) == 0
print(sorted({{"lightning"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"

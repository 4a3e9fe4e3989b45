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
from visionkit.runtime.model_file import read_model, write_model
from visionkit.training import SafeCheckpointIO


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


def overwritten(data, start, filling):
    return data[:start] + filling + data[start + len(filling) :]


DAMAGE = {
    "second half zeroed": lambda data: overwritten(data, len(data) // 2, bytes(len(data) - len(data) // 2)),
    "4 KB of noise": lambda data: overwritten(data, len(data) * 3 // 4, np.random.default_rng(0).bytes(4096)),
    "4 KB of zeros": lambda data: overwritten(data, len(data) * 3 // 4, bytes(4096)),
    "one bit": lambda data: overwritten(data, len(data) - 999, bytes([data[-999] ^ 1])),
    "the card": lambda data: data.replace(b'size\\": 96', b'size\\": 64'),
}


@pytest.mark.parametrize(("damage", "checksum"), [*((x, True) for x in DAMAGE), *((x, False) for x in [*DAMAGE][:3])])
def test_damaged_model_files_are_refused(sacs_run, tmp_path, damage, checksum):
    path = rewritten(sacs_run, tmp_path / "m.safetensors", lambda card: None)[0]
    if checksum:
        write_model(path, visionkit.load_network(path), read_model(path)[0])
    read_model(path)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(visionkit.VisionkitError, match="is damaged"):
        visionkit.load(path)


def test_equal_models_are_equal_files_and_a_diverged_one_replaces_none(sacs_run, tmp_path):
    path, network = tmp_path / "m.safetensors", visionkit.load_network(sacs_run.dir)
    card = read_model(sacs_run.dir / "model.safetensors")[0]
    (written,) = {write_model(path, network, card) or path.read_bytes() for _ in range(8)}
    next(network.parameters()).data[0] = torch.nan
    with pytest.raises(visionkit.VisionkitError, match="not finite"):
        write_model(path, network, card)
    assert path.read_bytes() == written

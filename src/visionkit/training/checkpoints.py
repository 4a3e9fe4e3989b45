"""Lightning checkpoints: writing and reading them safely, and building a module's parts from one."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import existing, replacing
from visionkit.runtime.building import build_network
from visionkit.runtime.model_file import ModelCard, read_model, require_finite

# What a checkpoint may name without the user's word: none of these does anything but compute.
_TRUSTED = (
    *("torch.optim.", "torch.nn.modules.loss.", "visionkit.training.muon.Muon", "visionkit.training.schedulers."),
    *("visionkit.detection.network.loss.DetectionLoss", "visionkit.saliency.network.loss.saliency_loss"),
)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Checks the archive's checksums and the weights, and runs nothing in the file."""
    try:
        with zipfile.ZipFile(existing(path)) as archive:
            if archive.testzip():
                raise ValueError("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except VisionkitError:
        raise
    except Exception as error:  # a damaged archive or a refused pickle can fail in many ways
        raise FileError(path, "is damaged, or holds more than plain values and tensors") from error
    require_finite(checkpoint["state_dict"], path)
    return checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """A Lightning plugin that replaces a checkpoint in one step, and checks one as it is read."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's writer hides the system's error
                raise OSError(str(error.__context__ or "the disk may be full")) from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of version 0.1.0, which had no scheduler, into today's form."""
    if "pretrained" in checkpoint:
        return
    checkpoint["pretrained"], checkpoint["lr_schedulers"] = [], [{"last_epoch": checkpoint["global_step"]}]
    for group in checkpoint["optimizer_states"][0]["param_groups"]:
        group["use_muon"] = group.pop("fresh")
    checkpoint["DetectionDataModule"] = checkpoint["SaliencyDataModule"] = {"next_epoch": checkpoint["epoch"] + 1}
    states = checkpoint["callbacks"]
    states["Stopwatch"] = states["TimeBudget"] = states.pop("Clock")
    states["SaveProgress"] = states.pop("BestModel") | {"is_best": False}


def describe(part: Any) -> dict[str, Any] | None:
    """A loss, optimizer or scheduler as plain values, for the hyperparameters. "_whole_" is false if some are lost."""
    if part is None:
        return None
    target: Any = part
    keywords, whole = {}, True
    if isinstance(part, partial):
        target, keywords, whole = part.func, part.keywords, not part.args
    if not hasattr(target, "__qualname__"):  # an instance
        whole = is_dataclass(part)
        target, keywords = type(part), vars(part) if whole else {}
    plain = json.loads(json.dumps(keywords, default=repr))
    whole = whole and plain == json.loads(json.dumps(keywords, default=lambda _: None))
    return {"_target_": f"{target.__module__}.{target.__qualname__}", "_whole_": whole, **plain}


def read_arguments(
    path: Path, network_type: Any, code: Any, given: dict[str, Any]
) -> tuple[ModelCard | None, dict[str, Any]]:
    """A checkpoint's model card, and the arguments of its module that are no plain hyperparameters."""
    checkpoint, arguments = read_checkpoint(path), dict(given)
    state, card = checkpoint["state_dict"], None
    if "card" in checkpoint:
        card = ModelCard.from_json(checkpoint["card"], path)
    elif "pretrained" not in checkpoint:  # version 0.1.0 kept the card in its run's model file alone
        card = read_model(existing(path.absolute().parents[1] / "model.safetensors"))[0]
        if not any(name.startswith("average.") for name in state):
            arguments["ema"] = 0
    if card and "network" not in given:
        arguments["network"] = build_network(card, network_type, code=code).train()
    for name in ("loss", "optimizer", "scheduler"):
        if name not in given and (saved := checkpoint.get("hyper_parameters", {}).get(name)):
            arguments[name] = _rebuild(name, saved)
    if "loss" not in given and any(name.startswith("loss.") for name in state):
        arguments.setdefault("strict", False)
    return card, arguments


def _rebuild(name: str, saved: dict[str, Any]) -> Callable[..., Any]:
    keywords = dict(saved)
    target, whole = keywords.pop("_target_"), keywords.pop("_whole_")
    if (
        whole
        and target.startswith(_TRUSTED)
        and f"{(found := resolve_name(target)).__module__}.{found.__qualname__}" == target
    ):
        return found(**keywords) if name == "loss" and isinstance(found, type) else partial(found, **keywords)

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise VisionkitError(f"To train on, give load_from_checkpoint the {name} again: {name}={target}(…).")

    return refuse

"""model.safetensors: the weights and, as JSON, plain values that say how to use them. Reading it runs no code."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from safetensors import SafetensorError, safe_open

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import replacing

if TYPE_CHECKING:  # an export's card is read without torch
    from torch import Tensor, nn

FORMAT_VERSION = 1
CARD_KEY, CHECKSUM_KEY = "visionkit", "visionkit_sha256"
DAMAGED = "Copy it again from where it was made"
# Our networks are stored under their short names, and every other class under its qualified name.
_OURS = {"visionkit.saliency.network.lfss.LFSS": "LFSS", "visionkit.detection.network.yolov7.YOLOv7": "YOLOv7"}
_ZEROED = bytes(2048)  # weights that training drove to zero have both signs, so they make no such run
_ABSURD = 1e15

Code = str | Path | type | Sequence[str | Path | type] | None  # modules, .py files or classes that the user trusts


@dataclass(frozen=True)
class ModelCard:
    """`network` is a class name and `arguments` build it. `pipeline` holds the fields of the task's `Pipeline`."""

    task: str
    network: str
    arguments: Mapping[str, Any]
    pipeline: Mapping[str, Any]
    seen: Mapping[str, Sequence[str]]

    @classmethod
    def of(
        cls,
        task: str,
        network: nn.Module,
        pipeline: Any,
        seen: Mapping[str, Sequence[str]],
        arguments: Mapping[str, Any] | None = None,
    ) -> ModelCard:
        """The card of any module. `arguments` are those that a config gave to a class that is not ours."""
        from visionkit.blocks.plain import qualified_name, recover_arguments, to_plain

        name, saved = qualified_name(type(network)), getattr(network, "arguments", {})
        if name in _OURS:
            arguments = saved
        elif arguments is None:
            arguments = recover_arguments(network)
        elif arguments.get("anchors") == "fit" and "anchors" in saved:
            arguments = {**arguments, "anchors": saved["anchors"]}
        fields = dict(pipeline) if isinstance(pipeline, Mapping) else asdict(pipeline)
        return cls(task, _OURS.get(name, name), to_plain(arguments), fields, seen)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, path: Path) -> ModelCard:
        try:
            fields = json.loads(text)
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                reason = (
                    f"has format version {version}, from a newer visionkit; this one reads {FORMAT_VERSION}. Upgrade"
                )
                raise FileError(path, reason)
            return cls(**fields)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise FileError(path, "is damaged, or is not a visionkit model") from error


def write_model(path: Path, network: nn.Module, card: ModelCard) -> None:
    from safetensors.torch import save

    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    if name := _first_not_finite(weights):
        raise VisionkitError(f"The network's {name} is not finite, so {path} was not written.")
    text = card.to_json()
    data = save(weights, {CARD_KEY: text, CHECKSUM_KEY: checksum(text, weights)})
    # safetensors writes metadata in a random order. Sorted, equal models are equal files.
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([data[:8], header.encode().ljust(end - 8), memoryview(data)[end:]])


def read_model(path: Path) -> tuple[ModelCard, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            card = ModelCard.from_json(metadata.get(CARD_KEY, ""), path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    except (SafetensorError, OSError) as error:
        raise FileError(path, "is not a whole safetensors file. Give the model.safetensors of a run") from error
    if CHECKSUM_KEY not in metadata:
        card = _with_trained_class(card, path)
        _refuse_signs_of_damage(weights, path, ours=card.network in _OURS.values())
    elif metadata[CHECKSUM_KEY] != checksum(metadata[CARD_KEY], weights):
        raise FileError(path, f"is damaged: it does not match its checksum. {DAMAGED}")
    require_finite(weights, path)
    return card, weights


def checksum(card: str, weights: Mapping[str, Tensor]) -> str:
    """The SHA-256 of a card's JSON, and of each tensor's name, type, shape and bytes, in the order of the names."""
    digest = hashlib.sha256(card.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()


def require_finite(weights: Mapping[str, Tensor], path: Path) -> None:
    if name := _first_not_finite(weights):
        raise FileError(path, f"is damaged, or its training diverged: {name} is not finite")


def _first_not_finite(weights: Mapping[str, Tensor]) -> str | None:
    for name, tensor in weights.items():
        if tensor.is_floating_point() and not tensor.sum().isfinite():  # the sum is the quicker test
            masks = "mask" in name.rpartition(".")[2]  # attention masks hold minus infinity
            if tensor.isnan().any() or (tensor.isinf().any() and not masks):
                return name
    return None


def _bytes_of(tensor: Tensor) -> memoryview:
    import torch

    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _refuse_signs_of_damage(weights: Mapping[str, Tensor], path: Path, ours: bool) -> None:
    """What can be told without a checksum. Other networks than ours may hold layers of zeros on purpose."""
    for name, tensor in weights.items():
        if not tensor.is_floating_point() or not tensor.numel():
            continue
        zeroed = name.endswith("running_var") and not tensor.any()
        if ours and tensor.ndim > 1 and name.endswith("weight"):
            zeroed = _ZEROED in _bytes_of(tensor).tobytes() or (tensor.numel() >= 64 and not any(_bytes_of(tensor)))
        if zeroed or (ours and tensor.abs().max() > _ABSURD):
            raise FileError(path, f"is damaged: {name} was {'zeroed' if zeroed else 'overwritten'}. {DAMAGED}")


def _with_trained_class(card: ModelCard, path: Path) -> ModelCard:
    """Files without a checksum hold any class's short name. The run's config.yaml tells a user's class from ours."""
    try:
        target = yaml.safe_load(path.with_name("config.yaml").read_bytes())["model"]["_target_"]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return card
    foreign = str(target).endswith(f".{card.network}") and not target.startswith("visionkit.")
    return replace(card, network=target) if foreign else card

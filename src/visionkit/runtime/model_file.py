"""model.safetensors: the weights and, as JSON, plain values that say how to use them. Reading it runs no code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from visionkit.errors import FileError
from visionkit.media.files import existing, replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    """`network` is a class name and `arguments` build it. `pipeline` holds the fields of the task's `Pipeline`."""

    task: str
    network: str
    arguments: Mapping[str, Any]
    pipeline: Mapping[str, Any]
    seen: Mapping[str, Sequence[str]]


def write_model(path: Path, network: nn.Module, card: ModelCard) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    metadata = json.dumps({"format_version": FORMAT_VERSION, **asdict(card)})
    with replacing(path) as scratch:
        scratch.write_bytes(save(weights, {"visionkit": metadata}))


def locate_model(path: str | Path) -> Path:
    """A model file, given itself or its run folder."""
    path = existing(path)
    return existing(path / "model.safetensors") if path.is_dir() else path


def read_card(path: Path) -> ModelCard:
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads(file.metadata()["visionkit"])
        version = fields.pop("format_version")
        if version > FORMAT_VERSION:
            reason = f"has format version {version}, from a newer visionkit; this one reads {FORMAT_VERSION}. Upgrade"
            raise FileError(path, reason)
        return ModelCard(**fields)
    except (SafetensorError, OSError) as error:
        reason = "is not a whole safetensors file. Give the model.safetensors of a run; pickles are never opened"
        raise FileError(path, reason) from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(path, "is a safetensors file, but not a visionkit model") from error

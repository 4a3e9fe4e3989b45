"""model.safetensors: the weights and, as JSON, plain values that say how to use them. Reading it runs no code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from visionkit.errors import FileError
from visionkit.media.files import replacing

FORMAT_VERSION = 1
CARD_KEY = "visionkit"


@dataclass(frozen=True)
class ModelCard:
    """`network` is a class name and `arguments` build it. `pipeline` holds the fields of the task's `Pipeline`."""

    task: str
    network: str
    arguments: Mapping[str, Any]
    pipeline: Mapping[str, Any]
    seen: Mapping[str, Sequence[str]]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, path: Path) -> "ModelCard":
        try:
            fields = json.loads(text)
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                reason = (
                    f"has format version {version}, from a newer visionkit; this one reads {FORMAT_VERSION}. Upgrade"
                )
                raise FileError(path, reason)
            return cls(**fields)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise FileError(path, "is not a visionkit model") from error


def write_model(path: Path, network: nn.Module, card: ModelCard) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(weights, {CARD_KEY: card.to_json()}))


def read_model(path: Path) -> tuple[ModelCard, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            card = ModelCard.from_json((file.metadata() or {}).get(CARD_KEY, ""), path)
            return card, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    except (SafetensorError, OSError) as error:
        raise FileError(path, "is not a whole safetensors file. Give the model.safetensors of a run") from error

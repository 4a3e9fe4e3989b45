"""Official YOLOv7-E6E `.pt` files, read without the official code and without running anything in the pickle."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visionkit.blocks.activations import ACTIVATIONS
from visionkit.detection.data.formats.labels import class_name
from visionkit.detection.network.yolov7 import YOLOv7
from visionkit.detection.prediction.pipeline import DetectionPipeline
from visionkit.errors import FileError
from visionkit.runtime.model_file import ModelCard

HEAD, DEPLOYED_HEAD = 265, 261  # a deployment file has no auxiliary head and no implicit vectors
SIZE = 640  # the files do not say at which size they were trained
# The classes that such a file names. Each becomes a `_Record`, and a file that names any other is refused.
_EXPECTED = re.compile(
    r"models\.(yolo|common|experimental)\.\w+|utils\.activations\.\w+|torch\.nn\.modules\.\w+\.\w+"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
)


class _Record:
    """Stands in for a pickled class. It keeps the attributes and has no behaviour."""

    fields: Any = None

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.fields = state


def read_official(path: Path) -> tuple[ModelCard, dict[str, Tensor]]:
    """The file's averaged weights if it has them, under our names, and the card of a network that fits them."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if foreign := sorted(name for name in named if not _EXPECTED.fullmatch(name)):
            raise FileError(
                path, f"is a pickle that names {foreign[0][:80]}, which no YOLOv7 file does. Nothing was run"
            )
        with torch.serialization.safe_globals([(type(n.rpartition(".")[2], (_Record,), {}), n) for n in named]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        model = content.get("ema") or content["model"]
        modules = dict(_walk(model))
        tensors = {
            f"{name}.{key}": value
            for name, module in modules.items()
            for key, value in (module.fields["_parameters"] | module.fields["_buffers"]).items()
            if value is not None
        }
        weights = from_official(tensors)
        classes = len(weights["lead.outputs.0.conv.bias"]) // 3 - 5
        arguments = {"num_classes": classes, "width": _width(weights), **_settings(modules)}
        names = model.fields.get("names") or range(classes)
        names = [class_name(names[label]) for label in range(classes)]
    except FileError:
        raise
    except Exception as error:  # any other pickle, or a damaged one, can fail anywhere above
        raise FileError(path, "is damaged, or is not an official YOLOv7-E6E file") from error
    arguments |= {"depth": 6, "levels": 4, "backbone": None, "anchors": weights["anchors"].tolist()}
    pipeline = DetectionPipeline(SIZE, names, list(range(classes)))
    return ModelCard("detection", "YOLOv7", arguments, asdict(pipeline), {}), weights


def _walk(module: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    yield name, module
    for key, child in module.fields["_modules"].items():
        if child is not None:
            yield from _walk(child, f"{name}.{key}".lstrip("."))


def _settings(modules: Mapping[str, Any]) -> dict[str, Any]:
    """The activations and the upsampling, which a modified network may have changed."""
    known = {name.replace("_", ""): name for name in ACTIVATIONS}
    first, exits = (
        known[type(modules[name]).__name__.lower()] if name in modules else "silu"
        for name in ("model.1.act", "model.12.act")
    )
    upsampling = modules["model.114"].fields.get("mode", "nearest") if "model.114" in modules else "nearest"
    return {"activation": first, "exit_activation": None if exits == first else exits, "upsampling": upsampling}


def _width(weights: Mapping[str, Tensor]) -> float:
    """The largest multiple that gives these widths, which were all rounded up."""
    with torch.device("meta"):
        full = YOLOv7().state_dict()
    ratio = min(len(value) / len(full[name]) for name, value in weights.items() if name.endswith("bn.weight"))
    return math.floor(ratio * 1e6) / 1e6


def _layer_names(head: int) -> dict[str, str]:
    """Each official layer, such as "3" or "265.m.0", and the path of the same layer in `YOLOv7`."""
    names = {1: "backbone.stem.1", 112: "neck.spp"}
    eelans = {}
    for stage, index in enumerate((2, 24, 46, 68, 90)):
        names[index] = f"backbone.stages.{stage}.0"
        eelans[index + 1] = f"backbone.stages.{stage}.1"
    for level, index in enumerate((163, 138, 113)):
        names |= {index: f"neck.top_down.{level}.reduce", index + 2: f"neck.top_down.{level}.lateral"}
        eelans[index + 4] = f"neck.top_down.{level}.eelan"
    for step, index in enumerate((188, 211, 234)):
        names[index] = f"neck.bottom_up.{step}.down"
        eelans[index + 2] = f"neck.bottom_up.{step}.eelan"
    for index, path in eelans.items():
        for start, branch in ((index, f"{path}.first"), (index + 10, f"{path}.second")):
            names |= {start: f"{branch}.a", start + 1: f"{branch}.b", start + 9: f"{branch}.exit"}
            names |= {start + 2 + link: f"{branch}.chain.{link}" for link in range(6)}
    heads: dict[str, str] = {}
    for level in range(4):
        names |= {257 + level: f"lead.convs.{level}", 261 + level: f"auxiliary.convs.{level}"}
        heads |= {
            f"{head}.ia.{level}": f"lead.outputs.{level}.add",
            f"{head}.m.{level}": f"lead.outputs.{level}.conv",
            f"{head}.im.{level}": f"lead.outputs.{level}.multiply",
            f"{head}.m2.{level}": f"auxiliary.outputs.{level}",
        }
    return {str(index): name for index, name in names.items()} | heads


def from_official(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An official state dict, renamed for `YOLOv7.load_state_dict`. Vectors that it lacks are made neutral."""
    head = HEAD if f"model.{HEAD}.anchor_grid" in state else DEPLOYED_HEAD
    names = _layer_names(head)
    renamed = {"anchors": state[f"model.{head}.anchor_grid"].reshape(4, 3, 2)}
    for key, value in state.items():
        parts = key.split(".")[1:]
        if not parts[-1].startswith("anchor"):
            cut = 3 if parts[0] == str(head) else 1
            renamed[".".join([names[".".join(parts[:cut])], *parts[cut:]])] = value
    for output in (f"lead.outputs.{level}" for level in range(4)):
        out_channels, in_channels = renamed[f"{output}.conv.weight"].shape[:2]
        renamed.setdefault(f"{output}.add.implicit", torch.zeros(1, in_channels, 1, 1))
        renamed.setdefault(f"{output}.multiply.implicit", torch.ones(1, out_channels, 1, 1))
    return renamed

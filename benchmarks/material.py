"""The benchmarks' synthetic data and models, each made once in the scratch folder."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

import visionkit
from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose
from visionkit.detection import DetectionPipeline
from visionkit.detection.synthetic import scan
from visionkit.media.images import write_image
from visionkit.runtime.model_file import ModelCard, write_model
from visionkit.saliency import SaliencyPipeline
from visionkit.saliency.synthetic import scene
from visionkit.tasks import get_task
from visionkit.training.averaging import recalibrate
from visionkit.workflows.build import build_modules, build_network
from visionkit.workflows.datasets import read_split_index

# The original networks: "sacs" without the sac paper's changes is E6E.
FULL = {
    "E6E": ("experiments=sacs", "model.exit_activation=null", "model.upsampling=nearest"),
    "LFSS": ("experiments=lfss",),
}


def build(*words: str) -> tuple[dict[str, Any], Any, Any]:
    """An experiment's config, its network from a random start, and its pipeline."""
    torch.manual_seed(0)
    config = compose("train", Arguments.parse([*words, "pretrained=false"]))
    network = build_network(config, {"num_classes": 1})[0]
    if config["task"] == "saliency":
        return config, network, SaliencyPipeline(config["size"])
    return config, network, DetectionPipeline(config["size"], ["object"], [0], stride=network.stride)


def training_modules(*words: str) -> tuple[dict[str, Any], Any, Any]:
    """The config, the Lightning module and the data module of `visionkit train`."""
    config = compose("train", Arguments.parse(words))
    return config, *build_modules(config, read_split_index(config))


def full_model(scratch: Path, name: str) -> Path:
    """Random weights, with batch norm's statistics measured, so that the activations have a trained network's size."""
    if not (path := scratch / f"{name}.safetensors").exists():
        config, network, pipeline = build(*FULL[name])
        for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.weight.data.fill_(0.5)  # nearly linear, since a deep random network blows rounding errors up
            norm.bias.data.fill_(1)
        recalibrate(network.eval(), [[torch.cat([x, x.flip(3)]) for x in pipeline.example((640, 640))]])
        write_model(path, network, ModelCard.of(config["task"], network, pipeline, {}))
    return path


def labelled(scratch: Path, task: str) -> Path:
    if not (root := scratch / task).exists():
        get_task(task).generate(root, {"train": 96, "val": 2})
    return root


def lite_model(scratch: Path, task: str, size: int) -> Path:
    """The detector is trained a little, since an untrained one's thousands of boxes would make NMS the largest cost."""
    path = scratch / f"{task}_{size}" / "model.safetensors"
    if not path.exists() and task == "detection":
        data = f"dataset.root={labelled(scratch, task)}"
        visionkit.train(data, "augmentation.mosaic=0", "trainer.max_epochs=16", size=size, output=path.parent)
    elif not path.exists():
        _, network, pipeline = build("experiments=lfss_lite", f"size={size}")
        write_model(path, network, ModelCard.of(task, network, pipeline, {}))
    return path


def exported(weights: Path, form: str, calibration: Path | None = None) -> Path:
    """With `calibration` data, int8."""
    if not (folder := weights.with_name(f"{weights.stem}_{form}{'_int8' if calibration else ''}")).exists():
        int8 = ["precision=int8", f"dataset.root={calibration}", "calibration_images=4"] if calibration else []
        visionkit.export(f"weights={weights}", f"format={form}", *int8, f"output={folder}")
    return folder


def pictures(scratch: Path, task: str, count: int, size_wh: tuple[int, int]) -> Path:
    """A folder with RGB/, and for saliency depth/. Its files repeat 20 pictures."""
    if not (root := scratch / f"{task}_{count}_of_{size_wh[0]}x{size_wh[1]}").exists():
        rng = np.random.default_rng(1)
        for number in range(count):
            image, depth = root / f"RGB/{number}.jpg", root / f"depth/{number}.png"
            if number >= 20:
                for path in [image, depth] if task == "saliency" else [image]:
                    path.hardlink_to(path.with_stem(str(number % 20)))
            elif task == "saliency":
                colour, distance, _ = scene(rng, size_wh)
                write_image(image, colour)
                depth.parent.mkdir(exist_ok=True)
                cv2.imwrite(depth, distance)
            else:
                write_image(image, scan(rng, size_wh)[0])
    return root

"""Small data and small networks for the tests."""

import csv
import json
import sys
import time
import types
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from visionkit.config.arguments import Arguments
from visionkit.config.compose import config_folder, hydra_app
from visionkit.detection import read_dataset
from visionkit.detection.network.official import _layer_names
from visionkit.workflows.plan import plan

TINY = ("pretrained=false", "size=64", "trainer.accelerator=cpu")
TINY_SACS = ("experiments=sacs_lite", *TINY, "model.backbone=null", "model.width=0.05", "model.depth=1")
TINY_LFSS = ("experiments=lfss_lite", *TINY, "model.backbone=test_convnext", "model.width=8", "model.capsule_types=2")
COMMAND = sys.executable, "-m", "visionkit"
SMALL_LFSS = {
    "backbone": "pvt_v2_b0",
    "pretrained": False,
    "local_widths": (8, 8, 16, 16),
    "local_depths": (1, 1, 1, 1),
    "width": 8,
    "capsule_types": 2,
}
SIZE = (96, 64)


def picture(seed, size=SIZE):
    """A smooth RGB picture that is like no other seed's."""
    patches = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    return cv2.resize(patches, size, interpolation=cv2.INTER_CUBIC)


def put(path, content, **options):
    """Write text, bytes, JSON or a picture, and the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    else:
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def voc(boxes, size=SIZE):
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"


def coco(labels, ids, size=SIZE):
    return {
        "images": [
            {"id": i + 7, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(labels)
        ],
        "categories": [{"id": id_, "name": name} for name, id_ in ids.items()],
        "annotations": [
            {"image_id": i + 7, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, boxes in enumerate(labels.values())
            for name, x1, y1, x2, y2 in boxes
        ],
    }


FORMATS = ("yolo", "coco", "voc", "labelme", "cvat")


def write_labels(folder, kind, labels, size=SIZE):
    """`labels` maps an image's file name to rows of name, x1, y1, x2, y2."""
    names = sorted({box[0] for boxes in labels.values() for box in boxes}) or ["sac"]
    width, height = size
    if kind == "coco":
        put(folder / "coco.json", coco(labels, {name: 3 * i + 1 for i, name in enumerate(names)}, size))
    elif kind == "cvat":
        images = "".join(
            f'<image name={quoteattr(image)} width="{width}" height="{height}">\n'
            + "".join(
                f'<box label={quoteattr(n)} xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>\n' for n, a, b, c, d in boxes
            )
            + "</image>\n"
            for image, boxes in labels.items()
        )
        put(folder / "cvat.xml", f"<annotations>\n{images}</annotations>")
    for image, boxes in labels.items():
        stem = image.rpartition(".")[0]
        if kind == "voc":
            put(folder / f"{stem}.xml", voc(boxes, size))
        elif kind == "labelme":
            shapes = [{"label": n, "shape_type": "rectangle", "points": [[a, b], [c, d]]} for n, a, b, c, d in boxes]
            put(folder / f"{stem}.json", {"imageWidth": width, "imageHeight": height, "shapes": shapes})
        elif kind == "yolo":
            put(folder / "classes.txt", "\n".join(names))
            rows = [
                f"{names.index(n)} {(a + c) / 2 / width} {(b + d) / 2 / height} {(c - a) / width} {(d - b) / height}\n"
                for n, a, b, c, d in boxes
            ]
            put(folder / f"{stem}.txt", "".join(rows))


def write_set(root, labels, kind="yolo"):
    for seed, name in enumerate(labels):
        put(root / "images" / name, picture(seed))
    write_labels(root / "labels", kind, labels)
    return root


def boxes_of(index):
    """Each image's rows of name, x1, y1, x2, y2, to a hundredth of a pixel. The index must have no errors."""
    assert not index.problems.errors
    return {
        sample.name.removeprefix("images/"): [(box.name, *(round(x, 2) for x in box.corners)) for box in sample.objects]
        for sample in index.samples
    }


def read_boxes(root, labels=None):
    return boxes_of(read_dataset(root, labels))


def root_of(run):
    return Path(run.config["dataset"]["root"])


def planned(*words):
    """The configs of the jobs that these words stand for."""
    arguments = Arguments.parse(words)
    with config_folder(arguments) as folder, hydra_app(folder) as app:
        return list(plan(app, folder, arguments, named=True).values())


def weights(run):
    return load_file(run.dir / "model.safetensors")


def snapshot(folder):
    """Every file's contents, but for locks."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def scores_of(run):
    return {key: value for key, value in run.metrics.items() if key != "intervals"}


def wait_for(condition, seconds=240):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def messages(problems):
    return "\n".join(map(str, problems))


BLOOD_CELLS = ["Platelets", "RBC", "WBC"]


def official_state(network):
    """A full-depth network's state under the official names."""
    state, ours = {"model.265.anchor_grid": network.anchors}, network.state_dict()
    for theirs, path in _layer_names(265).items():
        state |= {f"model.{theirs}{key[len(path) :]}": x for key, x in ours.items() if key.startswith(f"{path}.")}
    return state


def pickle_official(path, state, ema=False, **layers):
    """A whole module, pickled under the official class names, from a state dict with the official keys."""
    modules = {name: types.ModuleType(name) for name in ("models", "models.yolo", "models.common")}
    for module, name in (("models.yolo", "Model"), ("models.common", "Conv")):
        setattr(modules[module], name, type(name, (nn.Module,), {"__module__": module}))
    model = modules["models.yolo"].Model()
    model.names = BLOOD_CELLS
    for key, value in (state | layers).items():
        *parents, last = key.split(".")
        owner = model
        for name in parents:
            if not hasattr(owner, name):
                owner.add_module(name, modules["models.common"].Conv())
            owner = getattr(owner, name)
        if isinstance(value, nn.Module):
            owner.add_module(last, value)
        elif last in ("weight", "bias", "implicit"):
            owner.register_parameter(last, nn.Parameter(value))
        else:
            owner.register_buffer(last, value)
    optimizer = torch.optim.SGD(model.parameters()).state_dict()
    content = {"model": nn.Identity() if ema else model, "ema": model if ema else None, "optimizer": optimizer}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        torch.save(content | {"best_fitness": np.array([0.5]), "lr": np.float64(0.01)}, path)
    return path

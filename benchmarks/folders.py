"""Prediction for folders and clips, through Python and the command line."""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
from contest import Entrant, contest
from material import exported, labelled, lite_model, pictures

import visionkit
from visionkit.media.clips import writing_video
from visionkit.media.images import read_image
from visionkit.runtime.libraries import import_openvino
from visionkit.runtime.machine import keep_freed_memory

SIZES = {"detection": 256, "saliency": 224}  # the rivals'


def stream(weights: str, source: str) -> Callable[[], object]:
    model, depth = visionkit.load(weights, "cpu"), Path(source).with_name("depth")
    return keep_freed_memory()(lambda: deque(model.stream(source, depth if depth.exists() else None), maxlen=0))


def command(*words: str) -> Callable[[], object]:
    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-m", "visionkit", *words], cwd=folder, check=True)

    return run


def python(program: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-c", program], check=True)


def yolo(source: str, scratch: str, name: str) -> Callable[[], object]:
    """With random weights it finds no box, so it has next to no NMS to do."""
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    import_openvino()
    from ultralytics import YOLO

    os.chdir(scratch)
    model, size = YOLO(f"{name}.yaml"), SIZES["detection"]
    model = YOLO(model.export(format="openvino", imgsz=size), task="detect")
    model.add_callback("on_predict_start", lambda _: torch.set_num_threads(os.cpu_count()))  # it would leave one free
    return lambda: deque(model.predict(source, imgsz=size, stream=True, verbose=False, device="cpu"), maxlen=0)


def unet(source: str) -> Callable[[], object]:
    from rivals import unet

    openvino, shape = import_openvino(), [1, 4, unet.SIZE, unet.SIZE]
    network = torch.nn.Sequential(unet.unet(4, pretrained=False), torch.nn.Sigmoid()).eval()
    compiled = openvino.compile_model(
        openvino.convert_model(network, example_input=torch.rand(shape), input=[shape]), "CPU"
    )
    paths = sorted(Path(source).iterdir())
    size_wh = read_image(paths[0]).shape[1::-1]

    def run() -> None:
        for path in paths:
            cv2.resize(compiled(unet.inputs(path)[None].numpy())[0][0, 0], size_wh)

    return run


def lite(scratch: Path, rival: str | None) -> None:
    for task, size in SIZES.items():
        weights = lite_model(scratch, task, size)
        files = {
            "torch": weights,
            "OpenVINO": exported(weights, "openvino"),
            "OpenVINO int8": exported(weights, "openvino", labelled(scratch, task)),
        }
        for count, size_wh in ((48, (640, 480)), (16, (1920, 1080))):
            source, entrants = pictures(scratch, task, count, size_wh) / "RGB", {}
            if rival and task == "detection":
                entrants = {
                    f"{name} on OpenVINO": Entrant(yolo, (source, scratch, name), rival)
                    for name in ("yolo11n", "yolo26n")
                }
            elif rival:
                entrants = {"U-Net on OpenVINO": Entrant(unet, (source,), rival)}
            entrants |= {label: Entrant(stream, (file, source)) for label, file in files.items()}
            contest(f"Lite {task} at {size} px, per file of {size_wh[0]}×{size_wh[1]}", entrants, items=count)


def clips(scratch: Path, _: str | None) -> None:
    from pydicom.data import get_testdata_file

    weights, video = lite_model(scratch, "detection", SIZES["detection"]), scratch / "clip.mp4"
    frames = [read_image(path) for path in (pictures(scratch, "detection", 48, (640, 480)) / "RGB").iterdir()]
    with writing_video(video, 25, (640, 480)) as add:
        for number in range(150):
            add(frames[number // 5])
    cine = get_testdata_file("examples_ybr_color.dcm", download=False)
    for title, path in (("pydicom's cine, 30 frames of 320×240", cine), ("An MP4, 150 frames of 640×480", video)):
        entrants = {
            "the command, with annotated video": Entrant(command, ("predict", f"weights={weights}", f"source={path}")),
            "stream": Entrant(stream, (weights, path)),
        }
        contest(title, entrants, rounds=1)


def scale(scratch: Path, _: str | None) -> None:
    weights = exported(lite_model(scratch, "detection", SIZES["detection"]), "openvino")
    entrants = {
        f"{count:,} images": Entrant(
            command,
            ("predict", f"weights={weights}", "size=96", f"source={pictures(scratch, 'detection', count, (320, 240))}"),
        )
        for count in (1000, 10_000)
    }
    contest("The command on OpenVINO at 96 px, with pictures", entrants, rounds=1, warm=False)


def start(scratch: Path, _: str | None) -> None:
    weights, source = (
        lite_model(scratch, "detection", SIZES["detection"]),
        pictures(scratch, "detection", 1, (640, 480)),
    )
    entrants = {"import torch, timm": Entrant(python, ("import torch, timm",)), "--help": Entrant(command, ("--help",))}
    for label, file in (("an OpenVINO export", exported(weights, "openvino")), ("a model file", weights)):
        entrants[f"one image, {label}"] = Entrant(command, ("predict", f"weights={file}", f"source={source}"))
    contest("Start-up", entrants)

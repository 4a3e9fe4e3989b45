"""The full networks against their strongest rival, and the parts of training."""

import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from contest import Entrant, contest
from material import FULL, build, exported, full_model, labelled, pictures, training_modules

import visionkit
from visionkit.detection import DetectionLoss, Targets
from visionkit.detection.network.anchors import COCO_ANCHORS
from visionkit.detection.network.assign import assign
from visionkit.detection.network.head import Grid
from visionkit.detection.prediction.boxes import select_candidates, suppress
from visionkit.media.pixels import size_of
from visionkit.models import ModelFile
from visionkit.runtime.libraries import import_openvino
from visionkit.runtime.machine import gains_from_bf16, keep_freed_memory
from visionkit.runtime.pipeline import Frame, stack, to_inputs
from visionkit.saliency import saliency_loss
from visionkit.training.depthwise import speed_up_depthwise
from visionkit.training.recompute import recomputing

TASKS = {"E6E": ("detection", 640), "LFSS": ("saliency", 384)}
_HELD = ExitStack()  # until the entrant's process ends, as in a command


def first_files(folder: str) -> tuple[Path, Path | None]:
    depth = Path(folder, "depth/0.png")
    return Path(folder, "RGB/0.jpg"), depth if depth.exists() else None


def exported_by_hand(weights: str, folder: str) -> Callable[[], object]:
    """The folded network at one fixed size, converted and compiled with OpenVINO's defaults, between our pipeline."""
    model, openvino = ModelFile.open(weights), import_openvino()
    network, pipeline, frame = model.engine("torch").network, model.pipeline(), Frame("", *first_files(folder))
    network.forward = network.infer
    example = to_inputs(stack([pipeline.prepare(frame)[1]]), "cpu")
    converted = openvino.convert_model(network, example_input=tuple(example), input=[[*x.shape] for x in example])
    compiled = openvino.compile_model(converted, "CPU")

    def predict() -> object:
        image, inputs = pipeline.prepare(frame)
        output = compiled([x.numpy() for x in to_inputs(stack([inputs]), "cpu")])[0]
        return pipeline.finish(output[0], size_of(image))

    return predict


def from_files(weights: str, folder: str, engine: str = "auto", precision: str = "auto") -> Callable[[], object]:
    model = visionkit.load(weights, "cpu", engine=engine, precision=precision)
    _HELD.enter_context(keep_freed_memory())
    return lambda: model.predict(*first_files(folder))


def inference(scratch: Path, _: str | None) -> None:
    for name, (task, size) in TASKS.items():
        weights, folder = full_model(scratch, name), pictures(scratch, task, 1, (size, size))
        export, int8 = exported(weights, "openvino"), exported(weights, "openvino", labelled(scratch, task))
        ways = {"torch": (weights, "float32"), "OpenVINO": (export, "float32"), "OpenVINO int8": (int8, "float32")}
        if torch.cpu.get_capabilities().get("avx512_bf16"):  # which OpenVINO's defaults then use
            ways |= {f"{label}, bfloat16": (file, "bfloat16") for label, (file, _) in ways.items()}
        entrants = {"exported by hand": Entrant(exported_by_hand, (weights, folder))}
        entrants |= {label: Entrant(from_files, (file, folder, "auto", own)) for label, (file, own) in ways.items()}
        contest(f"Full {name}, {size}², from files", entrants, rounds=2)


def crowds(_: Path, __: str | None) -> None:
    """CPU time and memory against the number of boxes in one image of 1280²."""
    torch.set_num_threads(1)
    grid = Grid(torch.tensor(COCO_ANCHORS[:3]).float(), [(160, 160), (80, 80), (40, 40)])
    lead, rng = torch.randn(1, sum(grid.counts), 6), np.random.default_rng(0)
    for count in (250, 500, 1000, 2000, 4000):
        corners = torch.rand(1, count, 2) * 1240
        boxes = torch.cat([corners, corners + 12 + torch.rand(1, count, 2) * 24], 2)
        start = time.process_time()
        for coarse in (False, True):
            assign(lead, grid, Targets(boxes, torch.zeros(1, count, dtype=torch.long)), coarse)
        print(f"Assignment of {count:,} boxes: {1000 * (time.process_time() - start):.0f} ms")
    centres = np.repeat(np.indices((60, 50)).reshape(2, -1).T * 20, 10, 0) + rng.random((30_000, 2))
    rows = np.column_stack([centres, np.full((30_000, 2), 15), rng.uniform(0.5, 1, 30_000), np.ones(30_000)])
    tracemalloc.start()
    start = time.process_time()
    found = suppress(select_candidates(rows.astype(np.float32), threshold=0.25), voting=0.65, threshold=0.25)
    spent, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"NMS and voting, 30,000 candidates for {len(found.boxes):,} boxes: {1000 * spent:.0f} ms, {peak / 1e6:.0f} MB"
    )


def compiled(scratch: Path, _: str | None) -> None:
    for name, (task, size) in TASKS.items():
        arguments = full_model(scratch, name), pictures(scratch, task, 1, (size, size))
        entrants = {engine: Entrant(from_files, (*arguments, engine)) for engine in ("torch", "compile")}
        contest(f"Full {name}, {size}², from files", entrants)


def example_batch(task: str, batch: int, size: int, device: str = "cpu") -> tuple[list[torch.Tensor], Any]:
    with torch.device(device):
        if task == "saliency":
            return [torch.rand(batch, n, size, size) for n in (3, 1)], (torch.rand(batch, 1, size, size) > 0.5).float()
        corners = torch.rand(batch, 6, 2) * size / 2
        boxes = torch.cat([corners, corners + size / 16 + torch.rand(batch, 6, 2) * size / 4], 2)
        return [torch.rand(batch, 3, size, size)], Targets(boxes, torch.zeros(batch, 6, dtype=torch.long))


def training_step(name: str, way: str) -> Callable[[], object]:
    """Forward, loss and backward on two images, plain or with what `visionkit train` sets."""
    config, network, _ = build(*FULL[name])
    inputs, targets = example_batch(config["task"], 2, config["size"])
    criterion = DetectionLoss() if config["task"] == "detection" else saliency_loss
    if way != "plain":
        _HELD.enter_context(keep_freed_memory())
        speed_up_depthwise(network)
        network.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]

    def step() -> None:
        network.zero_grad()
        with (
            torch.autocast("cpu", torch.bfloat16, enabled=way != "plain" and gains_from_bf16(network)),
            recomputing(network) if way == "gradient checkpointing" else nullcontext(),
        ):
            loss = sum(criterion(network(*inputs), targets).values())
        loss.backward()

    return step


def training(scratch: Path, _: str | None) -> None:
    for name, (_, size) in TASKS.items():
        ways = {way: Entrant(training_step, (name, way)) for way in ("plain", "ours", "gradient checkpointing")}
        contest(f"Full {name}, a training step on 2 × {size}²", ways, rounds=2)


@keep_freed_memory()
def lite_step(scratch: Path, _: str | None) -> None:
    for task, experiment in (("detection", "sacs_lite"), ("saliency", "lfss_lite")):
        _, module, data = training_modules(f"experiments={experiment}", f"dataset.root={labelled(scratch, task)}")
        module.trainer = lightning.Trainer(accelerator="cpu", max_steps=12, logger=False)
        optimizer, spent = module.configure_optimizers()["optimizer"], Counter()
        batches = iter(data.train_dataloader())
        for step in range(12):
            times = [time.perf_counter()]
            *inputs, targets = next(batches)
            inputs = [x / 255 if x.dtype == torch.uint8 else x for x in inputs]
            times.append(time.perf_counter())
            with torch.autocast("cpu", torch.bfloat16, enabled=gains_from_bf16(module.network)):
                output = module.network(*inputs)
            times.append(time.perf_counter())
            loss = sum(module.loss(output, targets).values())
            logits = [x for x in output if torch.is_tensor(x)]
            gradients = torch.autograd.grad(loss, logits)
            times.append(time.perf_counter())
            torch.autograd.backward(logits, gradients)
            times.append(time.perf_counter())
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.perf_counter())
            for part, start, end in zip(
                ("data", "forward", "loss", "backward", "optimizer"), times, times[1:], strict=False
            ):
                spent[part] += (end - start) * (step >= 2)
        fractions = ", ".join(f"{part} {seconds / spent.total():.0%}" for part, seconds in spent.items())
        print(f"{experiment}, a step of {100 * spent.total():.0f} ms: {fractions}")

"""The networks against their plain selves: as constructed, eager, float32, in the default memory layout."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from contest import Entrant, contest
from material import FULL, build, exported, full_model, labelled, pictures
from torch.utils.flop_counter import FlopCounterMode

import visionkit
from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose, instantiate
from visionkit.detection import Targets
from visionkit.runtime.machine import gains_from_bf16, keep_freed_memory
from visionkit.runtime.pipeline import to_inputs
from visionkit.training.data import Draw
from visionkit.training.depthwise import speed_up_depthwise
from visionkit.training.recompute import checkpoint_gradients
from visionkit.workflows.datasets import read_split_index
from visionkit.workflows.fit import build_modules

TASKS = {"E6E": ("detection", 640), "LFSS": ("saliency", 384)}


def plain_forward(weights: str, size: int) -> Callable[[], object]:
    network = visionkit.load_network(weights)
    inputs = [torch.rand(1, channels, size, size) for channels in ([3] if hasattr(network, "anchors") else [3, 1])]
    return torch.no_grad()(lambda: network(*inputs))


def from_files(weights: str, folder: str, engine: str = "auto") -> Callable[[], object]:
    model, depth = visionkit.load(weights, "cpu", engine=engine), Path(folder, "depth/0.png")
    return lambda: model.predict(Path(folder, "RGB/0.jpg"), depth if depth.exists() else None)


def ceiling() -> float:
    """The GFLOP/s of one large float32 convolution."""
    conv = torch.nn.Conv2d(256, 256, 3, padding=1).to(memory_format=torch.channels_last)
    x, times = torch.rand(4, 256, 64, 64).contiguous(memory_format=torch.channels_last), []
    for _ in range(8):
        start = time.perf_counter()
        torch.no_grad()(conv)(x)
        times.append(time.perf_counter() - start)
    return 2 * 9 * 256 * x.numel() / min(times) / 1e9


def inference(scratch: Path, _: str | None) -> None:
    for name, (task, size) in TASKS.items():
        weights, folder = full_model(scratch, name), pictures(scratch, task, 1, (size, size))
        files = {
            "default": weights,
            "ONNX Runtime": exported(weights, "onnx"),
            "OpenVINO": exported(weights, "openvino"),
            "OpenVINO int8": exported(weights, "openvino", labelled(scratch, task)),
        }
        entrants = {label: Entrant(from_files, (file, folder)) for label, file in files.items()}
        title = f"Full {name}, {size}², from files; plain on a ready tensor"
        seconds = contest(title, {"plain": Entrant(plain_forward, (weights, size)), **entrants}, rounds=2)
        model, peak = visionkit.load(weights, "cpu", precision="float32"), ceiling()
        with FlopCounterMode(display=False) as counter:
            model.engine.infer(*model.pipeline.example())
        work = counter.get_total_flops() / 1e9
        shares = ", ".join(f"{label} {work / seconds[label] / peak:.0%}" for label in files)
        print(f"  {work:.0f} GFLOP. Shares of the float32 ceiling of {peak:.0f} GFLOP/s: {shares}")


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
    (inputs, targets), criterion = example_batch(config["task"], 2, config["size"]), instantiate(config["loss"])
    if way != "plain":
        keep_freed_memory()
        speed_up_depthwise(network)
        network.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    if way == "gradient checkpointing":
        checkpoint_gradients(network)

    def step() -> None:
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=way != "plain" and gains_from_bf16(network)):
            loss = sum(criterion(network(*inputs), targets).values())
        loss.backward()

    return step


def training(scratch: Path, _: str | None) -> None:
    for name, (_, size) in TASKS.items():
        ways = {way: Entrant(training_step, (name, way)) for way in ("plain", "ours", "gradient checkpointing")}
        contest(f"Full {name}, a training step on 2 × {size}²", ways, rounds=2)


def lite_step(scratch: Path, _: str | None) -> None:
    keep_freed_memory()
    for task, experiment in (("detection", "sacs_lite"), ("saliency", "lfss_lite")):
        config = compose(
            "train", Arguments.parse([f"experiments={experiment}", f"dataset.root={labelled(scratch, task)}"])
        )
        module, data = build_modules(config, read_split_index(config))
        optimizer, spent = module.configure_optimizers(), Counter()
        for step in range(12):
            times = [time.perf_counter()]
            batch = data.loader.training_batch([Draw(n, step, n) for n in range(config["batch_size"])])
            inputs = to_inputs(batch.inputs, torch.device("cpu"))
            times.append(time.perf_counter())
            with torch.autocast("cpu", torch.bfloat16, enabled=gains_from_bf16(module.network)):
                output = module.network(*inputs)
            times.append(time.perf_counter())
            loss = sum(module.criterion(output, batch.targets).values())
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
        shares = ", ".join(f"{part} {seconds / spent.total():.0%}" for part, seconds in spent.items())
        print(f"{experiment}, a step of {100 * spent.total():.0f} ms: {shares}")

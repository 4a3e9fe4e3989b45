"""`visionkit summary`: parameters and multiply-adds for each part of a network."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose
from visionkit.errors import VisionkitError
from visionkit.reports.terminal import say, show_table
from visionkit.workflows.build import build_network


def summary(
    *overrides: str,
    experiments: str | Path | None = None,
    model: str | Mapping[str, Any] | type | None = None,
    size: int | None = None,
) -> list[dict[str, Any]]:
    """Count an experiment's training network, for one image of `size`. A detector is counted with one class."""
    config = compose("train", Arguments.parse(["pretrained=false", *overrides], locals()))
    if not config["task"]:
        raise VisionkitError("`visionkit summary` needs experiments=NAME.")
    with torch.device("meta"):  # shapes without numbers, so that even the full networks take no time or memory
        network = build_network(config, {"num_classes": 1, "depth": True})[0]
    size, part_of = config["size"] or 256, getattr(network, "part_of", lambda path: path.partition(".")[0])
    channels = (3, 1) if "depth" in inspect.signature(network.forward).parameters else (3,)

    parameters: Counter[str] = Counter()
    for path, parameter in network.named_parameters():
        parameters[part_of(path)] += parameter.numel()
    operations = _operations(
        network.eval(), [torch.empty(1, own, size, size, device="meta") for own in channels], part_of
    )
    parameters["All"], operations["All"] = parameters.total(), operations.total()
    rows = [
        {"part": part, "parameters": count, "multiply-adds": operations[part] // 2}
        for part, count in parameters.items()
    ]
    say(f"{type(network).__name__} at {size}×{size}")
    show_table(rows)
    return rows


def _operations(network: nn.Module, inputs: list[Tensor], part_of: Callable[[str], str]) -> Counter[str]:
    """Floating-point operations by part. Each counts for the innermost module that is running."""
    operations: Counter[str] = Counter()
    running = [""]

    def step(entered: str | None) -> None:
        operations[part_of(running[-1])] += counter.get_total_flops() - operations.total()
        if entered is None:
            running.pop()
        else:
            running.append(entered)

    for path, module in network.named_modules():
        module.register_forward_pre_hook(lambda *_, path=path: step(path))
        module.register_forward_hook(lambda *_: step(None))
    with FlopCounterMode(display=False) as counter:
        network(*inputs)
    return operations

"""`visionkit summary`: parameters and multiply-adds for each part of a network."""

import inspect
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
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
    with FlopCounterMode(display=False) as counter:
        network.eval()(*(torch.empty(1, own, size, size, device="meta") for own in channels))
    # Each module's count includes its submodules', which are taken out again.
    totals = {path.partition(".")[2]: sum(own.values()) for path, own in counter.flop_counts.items() if "." in path}
    operations: Counter[str] = Counter()
    for path, total in totals.items():
        operations[part_of(path)] += total
        above = [other for other in totals if path.startswith(f"{other}.")]
        if above:
            operations[part_of(max(above, key=len))] -= total

    parameters["All"], operations["All"] = parameters.total(), counter.get_total_flops()
    rows = [
        {"part": part, "parameters": count, "multiply-adds": operations[part] // 2}
        for part, count in parameters.items()
    ]
    say(f"{type(network).__name__} at {size}×{size}")
    show_table(rows)
    return rows

"""`visionkit summary`: parameters and multiply-adds for each part of a network."""

from collections import Counter
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose, instantiate
from visionkit.errors import VisionkitError
from visionkit.reports.terminal import say, show_table
from visionkit.tasks import get_task


def summary(*overrides: str) -> list[dict[str, Any]]:
    """Count an experiment's training network, for one image of `size`. A detector is counted with one class."""
    config = compose("train", Arguments.parse(overrides))
    if not config["task"]:
        raise VisionkitError("`visionkit summary` needs experiments=NAME.")
    with torch.device("meta"):  # shapes without numbers, so that even the full networks take no time or memory
        factory = instantiate(config["model"], _partial_=True, pretrained=False)
        network, pipeline = get_task(config["task"]).module_type.build(None, factory, config["size"])

    parameters: Counter[str] = Counter()
    for path, parameter in network.named_parameters():
        parameters[network.part_of(path)] += parameter.numel()
    with FlopCounterMode(display=False) as counter:
        network.eval()(*(x.to("meta") for x in pipeline.example()))
    # Each module's count includes its submodules', which are taken out again.
    totals = {path.partition(".")[2]: sum(own.values()) for path, own in counter.flop_counts.items() if "." in path}
    operations: Counter[str] = Counter()
    for path, total in totals.items():
        operations[network.part_of(path)] += total
        above = [other for other in totals if path.startswith(f"{other}.")]
        if above:
            operations[network.part_of(max(above, key=len))] -= total

    parameters["All"], operations["All"] = parameters.total(), counter.get_total_flops()
    rows = [
        {"part": part, "parameters": count, "multiply-adds": operations[part] // 2}
        for part, count in parameters.items()
    ]
    say(f"{type(network).__name__} at {pipeline.size}×{pipeline.size}")
    show_table(rows)
    return rows

"""The Lightning module and data module that a training config describes."""

import inspect
import random
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from visionkit.config.keys import Config
from visionkit.config.targets import accepts, instantiate, locate, own_arguments
from visionkit.data.index import Index
from visionkit.errors import VisionkitError
from visionkit.models import ModelFile
from visionkit.tasks import get_task
from visionkit.training.data import TaskDataModule
from visionkit.training.module import TaskModule
from visionkit.workflows.init import start_from

# The keys under `optimizer` that are the module's arguments, and not the optimizer's.
RECIPE = ("backbone_lr_factor", "frozen", "decay_all", "ema", "ema_ramp", "recalibrate")


def build_modules(config: Config, index: Index[Any], start: ModelFile | None = None) -> tuple[TaskModule, Any]:
    """`start` is the model to fine-tune. This seeds the global generators, as `seed_everything` does."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(config["seed"])
    task, data = get_task(config["task"]), _data_module(config, index)
    network, arguments = build_network(config, data.network_arguments())
    parts: dict[str, Any] = {"loss": _callable(own_arguments(config["loss"], "loss"))} if config.get("loss") else {}
    if probability := config["augmentation"].get("scanner"):
        from visionkit.training.scanner import CheapScanner  # kornia is slow to import

        parts["degrade"] = CheapScanner(probability=probability)
    optimizer = {key: value for key, value in config["optimizer"].items() if key not in RECIPE}
    if config["trainer"].get("gradient_clip_val") and optimizer["_target_"].startswith("torch."):
        optimizer.pop("fused", None)  # under mixed precision, Lightning cannot clip for a fused optimizer
    module = task.module_type(
        network,
        optimizer=_partial(optimizer, "optimizer"),
        scheduler=_partial(config["scheduler"], "scheduler") if config.get("scheduler") else None,
        **parts,
        **{key: config["optimizer"][key] for key in RECIPE},
        **{key: config[key] for key in ("gradient_checkpointing", "compile")},
    )
    module.arguments = arguments
    if start:
        module.pipeline, module.seen = start.pipeline(), {split: list(own) for split, own in start.card.seen.items()}
    module.train_on(data)
    settings = {"voting": None} if hasattr(module.pipeline, "voting") else {}
    data.pipeline = module.pipeline = replace(module.pipeline, **settings | config["pipeline"])
    if start:
        index.notes.append(start_from(start, module))
    return module, data


def build_network(config: Config, from_data: dict[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """The network and its arguments. It gets those `from_data` that its constructor takes."""
    node = own_arguments(config["model"], "model")
    kind = locate(node["_target_"])
    ours = isinstance(kind, type) and issubclass(kind, own_type := get_task(config["task"]).network_type)
    parameters = {**(inspect.signature(own_type).parameters if ours else {}), **inspect.signature(kind).parameters}
    for key in sorted(from_data.keys() & parameters.keys()):
        current = node.get(key, parameters[key].default)
        means_the_same = current in (None, inspect.Parameter.empty) or type(current) is type(from_data[key])
        if means_the_same and accepts(node["_target_"], key):  # a U-Net's `depth` counts its levels
            node[key] = from_data[key]
    network = instantiate(node, _recursive_=not ours)  # ours build their parts themselves, once for each use
    if not isinstance(network, nn.Module):
        raise VisionkitError(f"model._target_ must give an nn.Module, but gives a {type(network).__name__}.")
    return network, {key: value for key, value in node.items() if key != "_target_"}


def _data_module(config: Config, index: Index[Any]) -> TaskDataModule[Any]:
    node = {key: value for key, value in config["augmentation"].items() if key not in ("scanner", "extra")}
    steps = [own_arguments(node, "augmentation")] if "_target_" in node else []
    extra = config["augmentation"].get("extra") or []
    return get_task(config["task"]).data_module_type(
        index,
        config["size"],
        config["batch_size"],
        [*map(_callable, steps + (extra if isinstance(extra, list) else [extra]))],
        num_workers=config["workers"],
        cache_mb=config["cache_mb"],
        seed=config["seed"],
    )


def _callable(node: Config) -> Any:
    """An instance of a class, or a function with its settings filled in."""
    return instantiate(node, _partial_=not isinstance(locate(node["_target_"]), type))


def _partial(node: Config, group: str) -> Any:
    for key in (node := own_arguments(node, group)):
        if not key.startswith("_") and not accepts(node["_target_"], key):
            raise VisionkitError(f"{node['_target_']} takes no argument '{key}'. Remove {group}.{key}.")
    return instantiate(node, _partial_=True)

"""Parameter groups, and fitting a torch optimizer and scheduler to a run."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from lightning import Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, ReduceLROnPlateau

from visionkit.errors import VisionkitError
from visionkit.training.schedulers import ProgressLR


def make_optimizer(
    factory: Callable[..., Optimizer],
    parameters: dict[str, nn.Parameter],
    pretrained: Collection[str],
    backbone_lr_factor: float,
    decay_all: bool,
) -> Optimizer:
    """`pretrained` names the parameters that get a lower learning rate.

    Biases, norms and learned vectors get no weight decay, unless `decay_all`.
    """
    members: dict[tuple[bool, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in parameters.items():
        group = members[name in pretrained, decay_all or (parameter.ndim > 1 and name.endswith("weight"))]
        if parameter.requires_grad:
            group.append(parameter)
    optimizer = factory([{"params": own} for own in members.values()])
    for (is_pretrained, decays), settings in zip(members, optimizer.param_groups, strict=True):
        settings["name"] = ("pretrained" if is_pretrained else "new") + ("" if decays else "_no_decay")
        settings["lr_factor"] = backbone_lr_factor if is_pretrained else 1.0
        settings["lr"] *= settings["lr_factor"]
        settings["use_muon"] = decays and not is_pretrained
        if not decays:
            settings["weight_decay"] = 0.0
    return optimizer


def scheduler_config(factory: Callable[..., Any], optimizer: Optimizer, trainer: Trainer, monitor: str) -> Any:
    """A scheduler as `configure_optimizers` returns it.

    One that is given in steps (ours, `OneCycleLR`, `CyclicLR`) advances at each step, and any other at each epoch.
    """
    accepted, given = inspect.signature(factory).parameters, factory.keywords if isinstance(factory, partial) else {}
    options: dict[str, Any] = {}
    steps = trainer.estimated_stepping_batches
    if "total_steps" in accepted and not given.keys() & {"total_steps", "epochs"}:
        options["total_steps"] = steps if steps > 0 else math.inf
    if "epochs" in given and "steps_per_epoch" in accepted.keys() - given.keys():
        options["steps_per_epoch"] = steps_per_epoch(trainer)
    for key in ("base_lr", "max_lr"):  # one number would give the backbone the new layers' learning rate
        if isinstance(given.get(key), int | float):
            options[key] = [given[key] * group["lr_factor"] for group in optimizer.param_groups]
    kind = factory.func if isinstance(factory, partial) else factory
    if kind is ReduceLROnPlateau and "mode" not in given:
        options["mode"] = "max"
    if options.get("total_steps") == math.inf and not (isinstance(kind, type) and issubclass(kind, ProgressLR)):
        raise VisionkitError("This scheduler needs the run's length in steps. Give trainer.max_epochs or max_steps.")
    interval = "step" if "total_steps" in accepted or kind is CyclicLR else "epoch"
    return {"scheduler": factory(optimizer, **options), "interval": interval, "monitor": monitor, "strict": False}


def steps_per_epoch(trainer: Trainer) -> float:
    batches = trainer.num_training_batches / trainer.accumulate_grad_batches
    return math.ceil(batches) if math.isfinite(batches) else batches

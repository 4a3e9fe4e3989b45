"""Checks that turn a mistyped key or value into one short message."""

import inspect
import math
from typing import Any

from visionkit.config.keys import Config, flatten, get_key
from visionkit.config.targets import accepts, locate
from visionkit.errors import VisionkitError, suggest

# The least value of each number that can be out of range. The type of the bound is the type of the key.
_LEAST = {
    **dict.fromkeys(("seed", "dataset.seed", "workers", "cache_mb"), 0),
    **dict.fromkeys(("batch_size", "nominal_batch_size", "jobs", "calibration_images"), 1),
    **dict.fromkeys(("minutes", "threshold"), 0.001),
    **dict.fromkeys(("trainer.max_epochs", "trainer.max_steps"), -1),
    **{"size": 64, "dataset.folds": 2, "scanner": 0.0, "mm_per_pixel": 0.000001},
}
_OPEN = ("callbacks.", "logger.", "launcher.", "grid.", "rows.", "model.parts.", "augmentation.extra")  # take any key


def check_new_key(config: Config, key: str, added: bool) -> None:
    """A key that the config lacks must be an argument of its node's `_target_`, or be `added` with a plus."""
    parent, _, name = key.rpartition(".")
    target = "lightning.Trainer" if parent == "trainer" else get_key(config, f"{parent}._target_")
    if name in ("_target_", "_partial_") or (accepts(target, name) if target else added or key.startswith(_OPEN)):
        return
    valid = [*flatten(config), "experiments"]
    if target:
        valid += [f"{parent}.{own}" for own in inspect.signature(locate(target)).parameters]
    ends = [own for own in valid if own.endswith((f".{key}", f"_{key}"))]
    raise VisionkitError(f"Unknown key '{key}'.{suggest(min(ends, key=len) if ends else key, valid)}")


def check_type(key: str, value: Any, default: Any) -> None:
    if value is None or key == "pretrained" or key.startswith("trainer.") or "${" in str(value):
        return
    for kind, name in ((bool, "true or false"), (int, "a whole number"), (float, "a number"), (list, "a list, [a,b]")):
        if type(default) is kind and type(value) not in (kind, int if kind is float else kind):
            raise VisionkitError(f"{key} must be {name}, not '{value}'.")


def check_values(config: Config) -> Config:
    flat = flatten(config)
    for key, least in _LEAST.items():
        value = flat.get(key)
        if value is not None and not (type(value) in (int, type(least)) and least <= value < math.inf):
            kind = "a whole number" if type(least) is int else "a number"
            finite = ", and finite" if value == math.inf else ""
            raise VisionkitError(f"{key} must be {kind} of at least {least}{finite}, not '{value}'.")
    if config.get("command", "train") == "train":
        for key in ("max_epochs", "max_steps", "limit_train_batches"):
            if flat.get(f"trainer.{key}") == 0:
                raise VisionkitError(f"trainer.{key}=0 would train nothing. To score a model, use visionkit evaluate.")
    if flat.get("trainer.limit_val_batches") == 0:
        raise VisionkitError("trainer.limit_val_batches cannot be 0: validation chooses the model that is saved.")
    if flat.get("gradient_checkpointing") and flat.get("compile"):
        raise VisionkitError("gradient_checkpointing and compile cannot be used together.")
    return config

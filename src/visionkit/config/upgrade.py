"""Settings that version 0.1.0 wrote into run folders under other names."""

from collections.abc import Collection
from typing import Any

from visionkit.config.keys import flatten, set_key

_RENAMED = {
    "optimizer.backbone_rate": "optimizer.backbone_lr_factor",
    "optimizer.schedule.warmup_share": "scheduler.warmup_fraction",
    "optimizer.schedule.": "scheduler.",
}
_TENSORBOARD = {
    "_target_": "lightning.pytorch.loggers.TensorBoardLogger",
    **{"save_dir": "${output}", "name": "tensorboard", "version": "", "default_hp_metric": False},
}


def renamed(key: str) -> str:
    for old, new in _RENAMED.items():
        key = key.replace(old, new)
    return key


def upgrade(config: dict[str, Any], typed: Collection[str] = ()) -> dict[str, Any]:
    """A training config with today's names. Keys that were `typed` keep their values."""
    optimizer = config.get("optimizer") or {}
    old = {key: optimizer.pop(key) for key in ("backbone_rate", "schedule") if key in optimizer}
    if "_target_" in old.get("schedule", ()):
        old["schedule"]["_target_"] = old["schedule"]["_target_"].replace(".training.optim.", ".training.")
        config["scheduler"] = {
            key: value for key, value in (config.get("scheduler") or {}).items() if f"scheduler.{key}" in typed
        }
    for key, value in flatten(old, "optimizer.").items():
        if renamed(key) not in typed:
            set_key(config, renamed(key), value)
    if old and "callbacks" not in config:
        config |= {"name": None, "callbacks": {}, "logger": {"tensorboard": dict(_TENSORBOARD)}}
        if config["task"] == "saliency":
            config["pipeline"].setdefault("depth_scaling", "min_max")
    return config

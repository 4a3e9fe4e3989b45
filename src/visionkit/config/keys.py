"""Nested configs by their dotted keys."""

from collections.abc import Mapping
from typing import Any

Config = dict[str, Any]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value that is not a mapping, under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return flat


def get_key(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def set_key(config: Config, key: str, value: Any) -> None:
    """A mapping is merged into one that is there, as Hydra does."""
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    merges = isinstance(value, dict) and isinstance(config.get(last), dict)
    config[last] = config[last] | value if merges else value

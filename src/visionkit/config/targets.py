"""The objects that a config names with `_target_`."""

import inspect
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import hydra
import yaml
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

import visionkit
from visionkit.config.keys import flatten
from visionkit.errors import VisionkitError

_PACKAGE = Path(visionkit.__file__).parent
BUNDLED = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]  # a wheel, or else a checkout


def locate(target: str) -> Any:
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise VisionkitError(
            f"Could not import {target}: {error}. Give it as module.Name, with module.py in the working directory."
        ) from error


def accepts(target: str, name: str) -> bool:
    """Whether a class or function takes that keyword."""
    parameters = inspect.signature(locate(target)).parameters
    return name in parameters or any(own.kind is own.VAR_KEYWORD for own in parameters.values())


def drop_inherited(config: dict[str, Any], typed: Collection[str]) -> None:
    """A class of the user's that is typed as a `_target_` starts from its own defaults, and not from our recipe's."""
    for group in ("model", "loss", "augmentation"):
        if f"{group}._target_" in typed and not _extends_ours(locate(config[group]["_target_"])):
            for key in _bundled_keys(group) - {"_target_", "pretrained", "scanner", "extra"}:
                if not any(f"{own}.".startswith(f"{group}.{key}.") for own in typed):
                    config[group].pop(key, None)


def _extends_ours(target: Any) -> bool:
    modules = (own.__module__ for own in getattr(target, "__mro__", [target]))
    return any(module.startswith(("visionkit.detection.", "visionkit.saliency.")) for module in modules)


def own_arguments(node: Mapping[str, Any], group: str) -> dict[str, Any]:
    """A group's node, less the settings that it only inherits from our files and that its `_target_` does not take."""
    inherited = _bundled_keys(group) - {"_target_"}
    return {key: value for key, value in node.items() if key not in inherited or accepts(node["_target_"], key)}


@cache
def _bundled_keys(group: str) -> set[str]:
    files = (yaml.safe_load(path.read_bytes()) or {} for path in (BUNDLED / "conf" / group).glob("*.yaml"))
    return {key.removeprefix(f"{group}.").partition(".")[0] for content in files for key in flatten(content)}


def instantiate(node: Mapping[str, Any], output: Path | None = None, **more: Any) -> Any:
    """The object that a config node describes. In it, `${output}` stands for the run's folder."""
    root = OmegaConf.create({"node": {**node, **more}, "output": str(output).replace("${", "\\${")})
    try:
        return hydra.utils.instantiate(root.node, _convert_="all")
    except InstantiationException as error:
        raise VisionkitError(str(error.__cause__ or error).splitlines()[0]) from error

"""The plain form of a constructor's arguments: JSON values, with a module as Hydra writes it, `{"_target_": …}`."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from visionkit.errors import VisionkitError

UNKNOWN = "_unknown_"  # the key that stands for what has no plain form
Resolver = Callable[[str], Any]


def qualified_name(target: Any) -> str:
    """The name under which a class or function is imported."""
    name = getattr(target, "__qualname__", type(target).__qualname__)
    return f"torch.nn.{name}" if getattr(nn, name, None) is target else f"{target.__module__}.{name}"


def to_plain(value: Any) -> Any:
    """`value` as JSON values.

    >>> to_plain({"activation": partial(nn.ELU, alpha=2), "rates": (3, 6)})
    {'activation': {'_target_': 'torch.nn.ELU', '_partial_': True, 'alpha': 2}, 'rates': [3, 6]}
    """
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain_parts(own) if key == "parts" else to_plain(own) for key, own in value.items()}
    if isinstance(value, Sequence):
        return [to_plain(own) for own in value]
    if isinstance(value, nn.Module):
        return {"_target_": qualified_name(type(value)), **recover_arguments(value)}
    if isinstance(value, partial):
        positional = {"_args_": value.args} if value.args else {}
        return to_plain(value.func) | to_plain(positional | value.keywords)
    if inspect.isclass(value) and issubclass(value, nn.Module):
        return {"_target_": qualified_name(value), "_partial_": True}
    return {UNKNOWN: type(value).__name__}


def _plain_parts(parts: Any) -> Any:
    """A part is always a partial, so its plain form does not say so."""
    parts = to_plain(parts)
    for part in parts.values() if isinstance(parts, dict) else ():
        if isinstance(part, dict):
            part.pop("_partial_", None)
    return parts


def recover_arguments(module: nn.Module) -> dict[str, Any]:
    """The plain arguments that build `module` again, read from its attributes and proven by building it."""
    parameters = inspect.signature(type(module)).parameters
    saved = getattr(module, "arguments", None)
    found = dict(saved) if isinstance(saved, dict) else {}
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        found = {name: value for name, value in found.items() if name in parameters}
    for name, parameter in parameters.items():
        if name not in found and hasattr(module, name):
            value = getattr(module, name)
            # torch's layers keep `bias=True` as the tensor itself
            found[name] = value is not None if parameter.default is True and not isinstance(value, bool) else value
    try:
        with torch.random.fork_rng(devices=[]):
            if _settings(untrained(type(module))(**found)) == _settings(module):
                return to_plain(found)
    except Exception:  # a foreign constructor can refuse a wrong guess in any way
        pass
    return {UNKNOWN: "arguments"}


def _settings(module: nn.Module) -> list[Any]:
    """All that tells two modules apart but their weights."""
    state, settings = module.state_dict(), list[Any]()
    for own in module.modules():
        public = {name: value for name, value in vars(own).items() if not name.startswith("_")}
        for name in ("training", "arguments", "pretrained", "inherited", "forward"):
            public.pop(name, None)
        settings.append((type(own), to_plain(public)))
    unsaved = [buffer.tolist() for name, buffer in module.named_buffers() if name not in state]
    return [settings, unsaved, {name: tensor.shape for name, tensor in state.items()}]


def untrained(target: Any) -> Any:
    """A constructor that downloads no weights."""
    return partial(target, pretrained=False) if "pretrained" in inspect.signature(target).parameters else target


def import_target(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VisionkitError(f"Could not import the _target_ '{name}': {error}.") from error


def is_node(value: Any) -> TypeGuard[Mapping[str, Any]]:
    return isinstance(value, Mapping) and "_target_" in value


def to_partial(node: Mapping[str, Any], resolve: Resolver = import_target) -> partial[Any]:
    """The node's `_target_` with its arguments."""
    keywords = {key: value for key, value in node.items() if key not in ("_target_", "_partial_", "_args_")}
    return partial(
        resolve(node["_target_"]), *from_plain(node.get("_args_", []), resolve), **from_plain(keywords, resolve)
    )


def from_plain(value: Any, resolve: Resolver = import_target) -> Any:
    """The inverse of `to_plain`. As in Hydra, a node is built unless it is `_partial_`, or else one of the `parts`."""
    if is_node(value):
        factory = to_partial(value, resolve)
        return factory if value.get("_partial_") else factory()
    if isinstance(value, Mapping):
        if isinstance(parts := value.get("parts"), Mapping):
            value = {**value, "parts": {k: to_partial(x, resolve) if is_node(x) else x for k, x in parts.items()}}
        return {key: from_plain(own, resolve) for key, own in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [from_plain(own, resolve) for own in value]
    return value

"""Replacing blocks of a network without subclassing it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn

from visionkit.blocks.activations import make_activation
from visionkit.blocks.plain import is_node, qualified_name, to_partial
from visionkit.errors import VisionkitError, require_choice

Parts = Mapping[str, nn.Module | Callable[..., nn.Module] | Mapping[str, Any] | str | None]
_CHANNELS = ("in_channels", "channels", "width", "out_channels")


class Part(nn.Module):
    """A block that remembers its constructor's arguments, so that another can be built in its place."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """A subclass passes `locals()` on its constructor's first line."""
        super().__init__()
        self.arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}


def replace_parts(network: nn.Module, parts: Parts, kinds: Mapping[str, type[Part]]) -> None:
    """Replace, in place, every block of a kind, or the one block at a path such as "sse.0.layers.1".

    A replacement is a class, a partial, a `{"_target_": …}` node, or an instance, which is copied. Its constructor's
    first parameter gets the number of input channels, and a second that has no default gets that of output channels.
    Other parameters without a default get the replaced block's argument of the same name. One of our own blocks, or a
    subclass, gets all the arguments that it names.

    >>> from visionkit.blocks import CSA
    >>> network = nn.Sequential(CSA(8))
    >>> replace_parts(network, {"csa": partial(nn.Conv2d, kernel_size=1)}, {"csa": CSA})
    >>> network[0]
    Conv2d(8, 8, kernel_size=(1, 1), stride=(1, 1))
    """
    ranks = {name: rank for rank, name in enumerate(kinds)}  # outer kinds are listed first, and paths come last
    for name in sorted(parts, key=lambda name: ranks.get(name, len(ranks))):
        blocks = {path: module for path, module in network.named_modules() if isinstance(module, Part)}
        if name in kinds:
            paths = [path for path, block in blocks.items() if type(block) is kinds[name]]
        elif name in blocks:
            paths = [name]
        else:
            require_choice("part", name, [*kinds, "activation"])
            continue  # the network's constructor has taken the activation
        if parts[name] is None:
            continue
        if not paths:
            raise VisionkitError(f"This network has no {name} to replace.")
        for path in paths:
            network.set_submodule(path, _build(name, parts[name], blocks[path].arguments))


def _build(name: str, given: Any, offered: Mapping[str, Any]) -> nn.Module:
    if isinstance(given, nn.Module):
        return copy.deepcopy(given)
    if not (is_node(given) or callable(given)):
        raise VisionkitError(f"The part {name} must be a module, a class or {{_target_: CLASS}}, not {given!r}.")
    factory = to_partial(given) if is_node(given) else partial(given)
    try:
        return factory(**_fitting_arguments(factory, offered))
    except (TypeError, ValueError) as error:
        raise VisionkitError(f"Could not build {qualified_name(factory.func)} as the part {name}: {error}.") from error


def _fitting_arguments(factory: partial[Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    ours = inspect.isclass(factory.func) and issubclass(factory.func, Part)
    sizes = [value for name, value in offered.items() if name in _CHANNELS]
    parameters = inspect.signature(partial(factory.func, *factory.args)).parameters
    chosen: dict[str, Any] = {}
    for position, (name, parameter) in enumerate(parameters.items()):
        required = parameter.default is parameter.empty
        if parameter.kind == parameter.VAR_KEYWORD and ours:
            chosen = {**offered, **chosen}
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        elif name in offered and (required or ours or name in (*_CHANNELS, "stride")):
            chosen[name] = offered[name]
            if name.endswith("activation") and not ours:  # foreign code knows none of our names
                chosen[name] = partial(make_activation, offered[name] or offered["activation"])
        elif position == 0 and (required or type(parameter.default) is int):
            chosen[name] = sizes[0]
        elif name == "out_channels" or (position == 1 and required):
            chosen[name] = sizes[-1]
    return {name: value for name, value in chosen.items() if name not in factory.keywords}

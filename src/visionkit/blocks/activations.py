"""Smish, and the activations that a config can name."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Mish, SiLU

from visionkit.blocks.plain import is_node, to_partial
from visionkit.errors import VisionkitError, require_choice

# A name, an instance, a class or partial, or a config's {"_target_": …} node.
Activation = str | nn.Module | Callable[[], nn.Module] | Mapping[str, Any]


def smish(x: Tensor) -> Tensor:
    """x · tanh(ln(1 + sigmoid(x))), for any shape.

    >>> smish(torch.tensor(1.0))
    tensor(0.4996)
    """
    return x * torch.tanh(torch.log1p(torch.sigmoid(x)))


class Smish(nn.Module):
    """x · tanh(ln(1 + sigmoid(x))), for any shape.

    >>> Smish()(torch.tensor([-1.0, 0.0, 1.0]))
    tensor([-0.2338,  0.0000,  0.4996])
    """

    def forward(self, x: Tensor) -> Tensor:
        return smish(x)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": SiLU,
    "mish": Mish,
    "smish": Smish,
    "relu": nn.ReLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.1),
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "identity": nn.Identity,
}


def make_activation(activation: Activation) -> nn.Module:
    """A new activation module. An instance is copied, so that no two layers share its parameters.

    >>> make_activation("mish"), make_activation(nn.Tanh), make_activation({"_target_": "torch.nn.ELU", "alpha": 2})
    (Mish(), Tanh(), ELU(alpha=2))
    """
    if isinstance(activation, nn.Module):
        return copy.deepcopy(activation)
    if isinstance(activation, str):
        require_choice("activation", activation, ACTIVATIONS)
        return ACTIVATIONS[activation]()
    factory: Any = to_partial(activation) if is_node(activation) else activation
    try:
        return factory()
    except TypeError as error:
        raise VisionkitError(
            f"An activation is a name, an nn.Module or its class, not {activation}: {error}"
        ) from error

"""Smish, and the activations that a config can name."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import Mish, SiLU

from visionkit.errors import require_choice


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
    "elu": nn.ELU,
    "selu": nn.SELU,
    "identity": nn.Identity,
}


def make_activation(name: str) -> nn.Module:
    """The activation of that name.

    >>> make_activation("mish")
    Mish()
    """
    require_choice("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]()

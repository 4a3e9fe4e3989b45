"""What training, the model file and prediction ask of a network."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor, nn

from visionkit.blocks.plain import to_plain
from visionkit.runtime.pipeline import Pipeline


class Network(nn.Module):
    """A module that remembers the plain arguments that built it, so that a model file can build it again.

    `forward` returns what the task's loss takes. `infer` takes the same inputs and returns what prediction needs.
    Any other `nn.Module` serves too: see `infer`.
    """

    infer: Callable[..., Tensor]
    training_only: tuple[str, ...] = ()  # the paths of the submodules that `infer` does without
    inherited: Collection[
        str
    ] = ()  # the parameters that came trained from a model file, and get the lower learning rate

    def __init__(self, arguments: Mapping[str, Any] | None = None) -> None:
        """A subclass passes `locals()` on its constructor's first line."""
        super().__init__()
        left_out = ("self", "__class__", "pretrained")  # where the weights started is no part of the architecture
        self.arguments = to_plain({name: value for name, value in (arguments or {}).items() if name not in left_out})

    def segments(self) -> list[nn.Module]:
        """The blocks whose inner activations gradient checkpointing computes again."""
        return list(self.children())

    def start_from(self, weights: Mapping[str, Tensor]) -> list[str]:
        """Load each tensor that has the same name and shape. Returns the names of the others, which start fresh."""
        own = self.state_dict()
        fitting = {name: value for name, value in weights.items() if name in own and own[name].shape == value.shape}
        return self.load_state_dict(fitting, strict=False).missing_keys

    def part_of(self, path: str) -> str:
        """The row of `visionkit summary` under which a submodule or parameter is counted."""
        return path.partition(".")[0]


def infer(network: nn.Module, pipeline: Pipeline[Any] | None, *inputs: Tensor) -> Tensor:
    """What prediction needs of any module: its own `infer`, or else its output as the task's pipeline decodes it."""
    if callable(own := getattr(network, "infer", None)):
        return own(*inputs)
    if pipeline is None:
        raise TypeError(f"{type(network).__name__} has no infer method, so it needs a pipeline to decode its output.")
    return pipeline.decode(network(*inputs))

"""Any hierarchical timm model, stage by stage."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.models import FeatureListNet
from timm.models.pvt_v2 import OverlapPatchEmbed
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from visionkit.blocks.position import PositionTable
from visionkit.errors import VisionkitError, suggest


class Backbone(nn.Module):
    """A timm model cut into `stages` that end at the given `strides`; `channels` holds their widths.

    `forward` takes RGB (B, 3, H, W) in 0..1 and returns each stage's output. To work between the stages, call
    `normalise` and then each of `stages`. `pretrained` is True for timm's weights, or the path of a weights file.
    `options` go to `timm.create_model`.

    fᵢ = stageᵢ(fᵢ₋₁), from f₀ = (x − mean) / std.

    >>> backbone = Backbone("resnet18", pretrained=False, strides=(8, 16, 32))
    >>> backbone.channels, [tuple(x.shape[2:]) for x in backbone(torch.rand(1, 3, 64, 96))]
    ([128, 256, 512], [(8, 12), (4, 6), (2, 3)])
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, pretrained: bool | str = True, strides: Sequence[int] = (4, 8, 16, 32), **options: Any
    ) -> None:
        super().__init__()
        self.name, self.strides = name, list(strides)
        model = _create(name, pretrained, options)
        levels = {level["reduction"]: level for level in getattr(model, "feature_info", ())}
        if not set(strides) <= set(levels):
            raise VisionkitError(
                f"The backbone '{name}' has features at strides {sorted(levels)}, but {self.strides} are needed. "
                "PVTv2, ConvNeXt, EdgeNeXt, ResNet and MobileNetV4 fit."
            )
        self.channels: list[int] = [levels[stride]["num_chs"] for stride in strides]
        self.stages = _split(model, name, [levels[stride]["module"] for stride in strides])
        self.register_buffer("mean", torch.tensor(model.pretrained_cfg["mean"]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(model.pretrained_cfg["std"]).view(1, 3, 1, 1))
        self.pretrained, self._frozen = bool(pretrained), 0

    def normalise(self, images: Tensor) -> Tensor:
        """0..1 → the range that the weights expect. One channel is repeated to three."""
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.normalise(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]

    def freeze(self, stages: int) -> None:
        """Keep the first so many stages as they are, running statistics included."""
        self._frozen = stages
        for parameter in set(self.stages[:stages].parameters()).intersection(self.pretrained_parameters()):
            parameter.requires_grad = False
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stages[: self._frozen].eval()
        return self

    def folded(self) -> "Backbone":
        """The same function in evaluation mode, with each batch norm inside the convolution that stands before it."""
        if not any(isinstance(module, nn.BatchNorm2d) for module in self.modules()):
            return self
        folded = copy.deepcopy(self)
        for parent in list(folded.modules()):
            for (conv_name, conv), (name, norm) in pairwise(list(parent.named_children())):
                if (
                    type(conv) is nn.Conv2d
                    and isinstance(norm, nn.BatchNorm2d)
                    and norm.num_features == len(conv.weight)
                ):
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, name, getattr(norm, "act", nn.Identity()))  # timm's norms may hold the activation
        # The order in which a family lists its layers need not be the one in which it runs them.
        probe = torch.linspace(0, 99, 3 * 64 * 64, device=self.mean.device).frac().view(1, 3, 64, 64)
        before, after = self(probe)[-1], folded(probe)[-1]
        return folded if before.is_meta or (before - after).norm() <= 1e-3 * before.norm() else self

    def add_position_tables(self, size: int) -> None:
        """Add a `PositionTable`, laid out for `size` × `size` images, after each stage's patch embedding."""
        embeddings = [path for path, module in self.named_modules() if isinstance(module, OverlapPatchEmbed)]
        if len(embeddings) != len(self.stages):
            raise VisionkitError(
                f"The backbone '{self.name}' has no patch embedding per stage to hold position tables. "
                "Use a PVTv2, or set model.position_tables=false."
            )
        for path, channels, stride in zip(embeddings, self.channels, self.strides, strict=True):
            self.set_submodule(path, nn.Sequential(self.get_submodule(path), PositionTable(channels, size // stride)))

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The parameters that did not start at random, which recipes give a lower learning rate."""
        modules = [module for module in self.modules() if self.pretrained and not isinstance(module, PositionTable)]
        return [parameter for module in modules for parameter in module.parameters(recurse=False)]


def _create(name: str, pretrained: bool | str, options: dict[str, Any]) -> Any:
    # Registered names only: timm would fetch "hf-hub:…" from the network, and model files hold this name.
    if ":" in name or not timm.is_model(name):
        raise VisionkitError(f"timm has no model '{name}'.{suggest(name, timm.list_models())}")
    if isinstance(pretrained, str):
        if not Path(pretrained).is_file():
            raise VisionkitError(f"pretrained={pretrained} is neither true, false nor a file.")
        options = {**options, "pretrained_cfg_overlay": {"file": pretrained}}
    try:
        return timm.create_model(name, pretrained=bool(pretrained), **options)
    except Exception as error:  # the hub client and the weight readers share no error type
        cause = str(error).strip().partition("\n")[0][:160]
        if not pretrained:
            raise VisionkitError(f"timm could not build '{name}': {cause}") from error
        raise VisionkitError(
            f"Could not load the weights of '{name}' ({cause}). Download its model.safetensors from "
            "huggingface.co/timm and pass pretrained=FILE, or start from random weights with pretrained=false."
        ) from error


def _split(model: nn.Module, name: str, ends: list[str]) -> nn.ModuleList:
    """Group the model's layers into stages that finish at the modules named in `ends`."""
    layers = FeatureListNet(model, out_indices=(-1,), flatten_sequential=any("." in end for end in ends))
    last_layers = [end.replace(".", "_") for end in ends]
    if not set(last_layers) <= set(layers.keys()):
        raise VisionkitError(f"The backbone '{name}' is not a plain sequence of stages, so it cannot be cut into them.")
    stages, stage = nn.ModuleList(), nn.Sequential()
    for layer_name, layer in layers.items():
        stage.add_module(layer_name, layer)
        if layer_name in last_layers:
            stages.append(stage)
            stage = nn.Sequential()
    return stages

"""Any hierarchical timm model or plain ViT, as a feature pyramid."""

import copy
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.models import FeatureListNet
from timm.models.pvt_v2 import OverlapPatchEmbed
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from visionkit.blocks.conv import fold
from visionkit.blocks.position import PositionTable
from visionkit.blocks.vit import TokenPyramid, ViTStages, is_vit
from visionkit.errors import VisionkitError, suggest


class Backbone(nn.Module):
    """A timm model's feature maps at the given `strides`; `channels` holds their widths.

    `forward` takes RGB (B, 3, H, W) in 0..1. `pretrained` is True for timm's weights, or the path of a weights file.
    `options` go to `timm.create_model`.

    A hierarchical model is cut into `stages`: fᵢ = stageᵢ(fᵢ₋₁), from f₀ = (x − mean) / std. A plain ViT has one
    stride, so its maps come from a `TokenPyramid` that starts at random, and H and W must be multiples of 16.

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
        self.vit: ViTStages | None = None
        self.channels: list[int]
        if is_vit(model):
            _require_strides(name, strides, TokenPyramid.WIDTHS)
            self.vit, self.stages = ViTStages(model), nn.ModuleList()
            self.pyramid = TokenPyramid(self.vit.channels, strides)
            self.channels = self.pyramid.channels
        else:
            levels = {level["reduction"]: level for level in getattr(model, "feature_info", ())}
            _require_strides(name, strides, levels)
            self.channels = [levels[stride]["num_chs"] for stride in strides]
            self.stages = _split(model, name, [levels[stride]["module"] for stride in strides])
        self.register_buffer("mean", torch.tensor(model.pretrained_cfg["mean"]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(model.pretrained_cfg["std"]).view(1, 3, 1, 1))
        self.pretrained, self._frozen = bool(pretrained), 0

    def normalise(self, images: Tensor) -> Tensor:
        """0..1 → the range that the weights expect. One channel is repeated to three."""
        return (images - self.mean) / self.std

    def forward(self, images: Tensor, fuse: Callable[[int, Tensor], Tensor] = lambda _, x: x) -> list[Tensor]:
        """Each level's map is replaced by `fuse(level, map)`, which a hierarchical model's next stage then takes."""
        x, features = self.normalise(images), []
        if self.vit:
            return [fuse(level, own) for level, own in enumerate(self.pyramid(self.vit(x), x))]
        for level, stage in enumerate(self.stages):
            x = fuse(level, stage(x))
            features.append(x)
        return features

    def segments(self) -> list[nn.Module]:
        """The parts whose inner activations gradient checkpointing computes again."""
        return list(self.vit.model.blocks if self.vit else self.stages)

    def freeze(self, stages: int) -> None:
        """Freeze the first stages, running statistics included. A ViT's stages are the quarters of its blocks."""
        self._frozen = stages
        frozen = {parameter for module in self._frozen_modules() for parameter in module.parameters()}
        if self.vit and stages:  # the position table and the class token
            frozen.update(self.vit.model.parameters(recurse=False))
        for parameter in frozen.intersection(self.pretrained_parameters()):
            parameter.requires_grad = False
        self.train(self.training)

    def _frozen_modules(self) -> list[nn.Module]:
        return self.vit.first_stages(self._frozen) if self.vit else list(self.stages[: self._frozen])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        return self

    def folded(self) -> "Backbone":
        """The same function in evaluation mode, with each batch norm inside the convolution that stands before it."""
        if self.vit:
            folded = copy.deepcopy(self, {id(self.vit): self.vit})
            fold(folded.pyramid)
            return folded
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
        if len(embeddings) != len(self.strides):
            raise VisionkitError(
                f"The backbone '{self.name}' has no patch embedding per stage to hold position tables. "
                "Use a PVTv2, or set model.position_tables=false."
            )
        for path, channels, stride in zip(embeddings, self.channels, self.strides, strict=True):
            self.set_submodule(path, nn.Sequential(self.get_submodule(path), PositionTable(channels, size // stride)))

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The parameters that did not start at random, which recipes give a lower learning rate."""
        if not self.pretrained:
            return []
        modules = [module for module in (self.vit or self).modules() if not isinstance(module, PositionTable)]
        return [parameter for module in modules for parameter in module.parameters(recurse=False)]


def _require_strides(name: str, needed: Sequence[int], offered: Collection[int]) -> None:
    if not set(needed) <= set(offered):
        raise VisionkitError(
            f"The backbone '{name}' has features at strides {sorted(offered)}, but {list(needed)} are needed. "
            "Plain ViTs, PVTv2, ConvNeXt, EdgeNeXt, ResNet and MobileNetV4 fit."
        )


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

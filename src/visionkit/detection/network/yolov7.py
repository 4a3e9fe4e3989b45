"""YOLOv7-E6E (Wang, Bochkovskiy and Liao, 2022), with the sac paper's changes (Kim, Kim and Cho, 2023) as arguments."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks import EELAN, ELAN, SPPCSPC, Backbone, ConvNormAct, Down
from visionkit.blocks.activations import Activation
from visionkit.blocks.parts import Parts, replace_parts
from visionkit.blocks.plain import to_plain
from visionkit.blocks.position import is_exporting, round_up
from visionkit.detection.geometry import GREY
from visionkit.detection.network.anchors import COCO_ANCHORS
from visionkit.detection.network.backbone import ELANBackbone
from visionkit.detection.network.head import ANCHORS_PER_CELL, STRIDES, Grid, Head, decode_boxes
from visionkit.detection.network.layers import BACKBONE, Layers
from visionkit.detection.network.neck import Neck
from visionkit.errors import VisionkitError, require_choice
from visionkit.runtime.network import Network

PARTS = {"eelan": EELAN, "elan": ELAN, "down": Down, "sppcspc": SPPCSPC}  # outer blocks first


class YOLOv7Output(NamedTuple):
    """Each head's logits, (B, candidates, 5 + classes) as x, y, w, h, objectness and classes, and where those lie."""

    lead: Tensor
    auxiliary: Tensor
    grid: Grid

    def decode(self) -> Tensor:
        """The lead head's rows, as `YOLOv7.infer` gives them."""
        scores = self.lead[..., 4:].sigmoid()
        if scores.shape[-1] == 2:  # the output of a lone class is never trained
            scores = F.pad(scores[..., :1], (0, 1), value=1.0)
        return torch.cat([decode_boxes(self.lead, self.grid.priors()), scores], -1)


class YOLOv7(Network):
    """The defaults give the original E6E. `exit_activation="mish", upsampling="bicubic"` gives the sac paper's.

    Args:
        num_classes: With one class, the score is the objectness alone.
        width: Scales every width, rounded up to a multiple of 8.
        depth: The 3×3 convolutions in each ELAN branch.
        levels: 4 predicts at strides 8 to 64, and 3 at strides 8 to 32.
        activation: silu, mish, smish, relu, leaky_relu, gelu, elu, selu, or any `nn.Module`.
        exit_activation: Another for the exit convolution of each ELAN branch.
        upsampling: nearest, bilinear or bicubic, in the neck.
        anchors: (levels, 3, 2) widths and heights in pixels. By default COCO's. "fit" has `DetectionModule` fit them
            to the training boxes.
        backbone: A timm model to replace E6E's own backbone down to stride 32.
        pretrained: Whether that timm model starts from ImageNet, or the path of its weights.
        parts: Replacements for "eelan", "elan", "down", "sppcspc" or "activation", or for one block by its path, such
            as `{"elan": Mine}`. See `visionkit.blocks.replace_parts`.
    """

    anchors: Tensor
    training_only = ("auxiliary",)

    def __init__(
        self,
        num_classes: int = 80,
        width: float = 1.0,
        depth: int = 6,
        levels: int = 4,
        activation: Activation = "silu",
        exit_activation: Activation | None = None,
        upsampling: str = "nearest",
        anchors: Sequence[Sequence[Sequence[float]]] | Literal["fit"] | None = None,
        backbone: str | None = None,
        pretrained: bool | str = True,
        parts: Parts | None = None,
    ) -> None:
        super().__init__(locals())
        if levels not in (3, 4) or min(num_classes, width, depth) <= 0:
            raise VisionkitError("YOLOv7 needs 3 or 4 levels, and num_classes, width and depth above zero.")
        self.num_classes, self.stride = num_classes, STRIDES[levels - 1]
        given, parts = self.arguments["anchors"], parts or {}
        if isinstance(given, str):
            require_choice("anchors", given, ["fit"])
        sizes = COCO_ANCHORS[:levels] if not given or given == "fit" else given
        self.register_buffer("anchors", torch.tensor(sizes, dtype=torch.float32))
        if self.anchors.shape != (levels, ANCHORS_PER_CELL, 2):
            raise VisionkitError(
                f"anchors must hold {ANCHORS_PER_CELL} [width, height] pairs for each of {levels} levels."
            )

        layers = Layers(width, depth, parts.get("activation") or activation, exit_activation)
        self.backbone = Backbone(backbone, pretrained, STRIDES[:3]) if backbone else ELANBackbone(layers, levels)
        channels = list(self.backbone.channels)
        self.b6: nn.Module | None = None
        if len(channels) < levels:  # timm's models stop at stride 32
            self.b6 = layers.stage(channels[-1], BACKBONE[-1])
            channels.append(layers.scale(BACKBONE[-1][2]))
        self.neck = Neck(layers, channels, upsampling)
        self.lead = Head(layers, self.neck.channels, num_classes, implicit=True)
        self.auxiliary = Head(layers, self.neck.channels, num_classes, implicit=False)
        replace_parts(self, parts, PARTS)
        for module in self.modules():
            if isinstance(module, ConvNormAct):
                module.bn.eps, module.bn.momentum = 1e-3, 0.03
        if not backbone and depth > 2:  # shorter chains learn from torch's defaults
            self._start_shallow()

    @torch.no_grad()
    def _start_shallow(self) -> None:
        """Initial weights from which the whole depth learns.

        From torch's defaults, a hundred normalised layers with no identity path are chaotic: noise of one grey level
        changes most of the output, and the heads learn only the mean box. So each ELAN's exit starts with zero weights
        on its chain, and each activation starts in its nearly linear range.
        """
        for module in self.modules():
            if isinstance(module, ConvNormAct):
                module.bn.bias.fill_(1.0)
            elif type(module) is ELAN:
                module.exit.conv.weight[:, : -2 * module.a.conv.out_channels] = 0

    def forward(self, images: Tensor) -> YOLOv7Output:
        """`images` is RGB (B, 3, H, W) in 0..1, of any size."""
        lead, auxiliary, grid = self._features(images)
        return YOLOv7Output(self.lead(lead), self.auxiliary(auxiliary), grid)

    def infer(self, images: Tensor) -> Tensor:
        """The lead head's (B, candidates, 5 + classes): centre x, centre y, w, h in pixels, then probabilities."""
        lead, _, grid = self._features(images)
        logits = self.lead(lead)
        return YOLOv7Output(logits, logits, grid).decode()

    def set_anchors(self, anchors: Sequence[Sequence[Sequence[float]]]) -> None:
        """Use these (levels, 3, 2) widths and heights, and record them in `arguments`."""
        self.anchors.copy_(torch.as_tensor(anchors))
        self.arguments["anchors"] = to_plain(anchors)

    def with_classes(self, weights: Mapping[str, Tensor], rows: Mapping[int, int]) -> dict[str, Tensor]:
        """Another network's weights, with its heads laid out for our classes.

        `rows` gives, for some of an anchor's 5 + classes outputs here, the same output there. The rest are kept.
        """
        changed = dict(weights)
        for name, own in self.state_dict().items():
            if ".outputs." in name and ".add." not in name and name in weights:
                axis = 1 if name.endswith("implicit") else 0
                ours, theirs = (
                    x.movedim(axis, 0).unflatten(0, (ANCHORS_PER_CELL, -1)).clone() for x in (own, weights[name])
                )
                if ours.shape[2:] == theirs.shape[2:]:
                    ours[:, list(rows)] = theirs[:, list(rows.values())].to(ours)
                    changed[name] = ours.flatten(0, 1).movedim(0, axis)
        return changed

    def segments(self) -> list[nn.Module]:
        stages = self.backbone.segments() if isinstance(self.backbone, Backbone) else []
        return stages + [module for module in self.modules() if isinstance(module, ELAN | Down | SPPCSPC | Head)]

    def _features(self, images: Tensor) -> tuple[list[Tensor], list[Tensor], Grid]:
        if images.ndim != 4 or images.shape[1] != 3:
            raise VisionkitError(f"YOLOv7 takes images of shape (B, 3, H, W), not {tuple(images.shape)}.")
        bottom, right = (round_up(side, self.stride) - side for side in images.shape[2:])
        if is_exporting() or bottom or right:
            images = F.pad(images, (0, right, 0, bottom), value=GREY / 255)
        features = self.backbone(images)
        if self.b6:
            features.append(self.b6(features[-1]))
        lead, auxiliary = self.neck(features)
        return lead, auxiliary, Grid(self.anchors, [(x.shape[2], x.shape[3]) for x in lead])

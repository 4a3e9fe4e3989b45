"""LFSS (Wang et al., 2026): RGB-D salient object detection with local features and semantic segmentation."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks import ASPP, CSA, Backbone, Capsules, ConvNormAct, PrimaryCapsules, SpatialAttention, resize
from visionkit.blocks.activations import Activation
from visionkit.blocks.parts import Parts, replace_parts
from visionkit.blocks.position import is_exporting, round_up
from visionkit.errors import VisionkitError, require_choice
from visionkit.runtime.network import Network
from visionkit.saliency.network.decoder import LGE, MFE, SSE, DoubleFusion, Gate
from visionkit.saliency.network.encoder import ColourStream, DepthStream, LocalFeatures, convnext, resnet

STRIDE = 32
TABLE_SIZE = 384
GUIDE_GAIN = 8  # an outline takes a steep slope, which a convolution's output would be slow to reach
PARTS = {"mfe": MFE, "sse": SSE, "lge": LGE, "aspp": ASPP, "gate": Gate, "csa": CSA}  # outer blocks first


class LFSSOutput(NamedTuple):
    """Five logit maps, each (B, 1, H, W). The saliency map is `main.sigmoid()`; the others serve the loss."""

    main: Tensor
    l1: Tensor
    l2: Tensor
    l3: Tensor
    pose: Tensor


class LFSS(Network):
    """The defaults give the paper's network.

    Args:
        backbone: The timm model for colour, and for depth unless `depth_widths` is given.
        pretrained: Whether it starts from ImageNet, or the path of its weights.
        drop_path: Its stochastic depth rate.
        position_tables: Whether it gets learned absolute positions. Needs a PVTv2.
        depth: False leaves out the depth streams, for data without depth.
        depth_widths: Widths of a small untrained network that stands in for the depth backbone.
        local_widths: Widths of the two ConvNeXts that give local features.
        local_depths: Their blocks per level.
        gate_kernel: Side of CSA's spatial gate.
        fused_widths: Widths of the encoder's outputs. By default the backbone's.
        width: Width of the decoder.
        dynamic: MFE's third branch: the paper's "attention", or a "mixture" of kernels.
        rates: SSE's atrous rates.
        capsule_types: Types in each of LGE's two capsule layers.
        without: Parts to leave out, for ablations: "convnext", "csa", "sse", "mfe" (a 1×1 CBR stands in) and "lge"
            (the SSE outputs stand in).
        activation: The decoder's, as a name or any `nn.Module`.
        parts: Replacements for "csa", "mfe", "sse", "aspp", "lge", "gate" or "activation", or for one block by its
            path, such as `{"csa": partial(Mine, reduction=4)}`. See `visionkit.blocks.replace_parts`.
        depth_family: The kind of that small depth network: "convnext" or "resnet".
        centre_depth: Whether each depth map is shifted so that its mean is mid-grey. A flat background, such as a road,
            then has one level whatever stands out from it.
        depth_guide: Whether the main logit is locally linear in depth, a + b · depth, with maps a and b from the
            decoder. An outline can then follow the depth map's own contour, at full resolution.
    """

    training_only = ("double_fusion", "heads.l1", "heads.l2", "heads.l3", "heads.pose")

    def __init__(
        self,
        backbone: str = "pvt_v2_b4",
        pretrained: bool | str = True,
        drop_path: float = 0.1,
        position_tables: bool = True,
        depth: bool = True,
        depth_widths: Sequence[int] | None = None,
        local_widths: Sequence[int] = (64, 128, 320, 512),
        local_depths: Sequence[int] = (3, 3, 9, 3),
        gate_kernel: int = 3,
        fused_widths: Sequence[int] | None = None,
        width: int = 64,
        dynamic: str = "attention",
        rates: Sequence[int] = (3, 6, 9),
        capsule_types: int = 8,
        without: Sequence[str] = (),
        activation: Activation = "relu",
        parts: Parts | None = None,
        depth_family: str = "convnext",
        centre_depth: bool = False,
        depth_guide: bool = False,
    ) -> None:
        super().__init__(locals())
        parts = parts or {}
        activation = parts.get("activation") or activation

        def make_backbone() -> Backbone:
            made = Backbone(backbone, pretrained, drop_path_rate=drop_path)
            if position_tables:
                made.add_position_tables(TABLE_SIZE)
            return made

        def make_local() -> LocalFeatures | None:
            return None if "convnext" in without else LocalFeatures(local_widths, local_depths)

        for part in without:
            require_choice("part", part, ("convnext", "csa", "mfe", "sse", "lge"))
        require_choice("depth_family", depth_family, ("convnext", "resnet"))
        self.centre_depth = centre_depth
        colour = make_backbone()
        fused_widths = fused_widths or colour.channels
        self.colour = ColourStream(colour, make_local(), fused_widths)
        self.depth: DepthStream | None = None
        if depth:
            if not depth_widths:
                stages = make_backbone()
            else:
                stages = resnet(depth_widths) if depth_family == "resnet" else convnext(depth_widths, (1, 1, 1, 1))
            self.depth = DepthStream(stages, make_local(), colour.channels, None if "csa" in without else gate_kernel)
        self.mfe = nn.ModuleList(
            ConvNormAct(channels, width, 1, activation=activation)
            if "mfe" in without
            else MFE(channels, width, dynamic, activation)
            for channels in fused_widths
        )
        self.sse = nn.ModuleList([] if "sse" in without else [SSE(width, rates, activation) for _ in fused_widths])
        self.lge = None if "lge" in without else LGE(width, capsule_types, activation)
        self.double_fusion = None if "lge" in without else DoubleFusion(width)
        self.gate = Gate(width, activation)
        self.heads = nn.ModuleDict({name: nn.Conv2d(width, 1, 3, padding=1) for name in LFSSOutput._fields})
        self.guide = nn.Conv2d(width, 1, 3, padding=1) if depth and depth_guide else None
        for parameter in self.guide.parameters() if self.guide else ():
            nn.init.zeros_(parameter)
        replace_parts(self, parts, PARTS)

    def forward(self, rgb: Tensor, depth: Tensor | None = None) -> LFSSOutput:
        """`rgb` is (B, 3, H, W) and `depth` (B, 1, H, W), both in 0..1. No depth is the same as all zeros."""
        main, l1, l2, l3, pose_map = self._features(rgb, depth)
        features = (l1, l2, l3, self.double_fusion(l1, l2, l3, pose_map) if self.double_fusion else pose_map)
        sides = (_to_input(self.heads[name](x), rgb) for name, x in zip(LFSSOutput._fields[1:], features, strict=True))
        return LFSSOutput(self._main(main, rgb, depth), *sides)

    def infer(self, rgb: Tensor, depth: Tensor | None = None) -> Tensor:
        """The saliency map (B, 1, H, W) in 0..1, without the work that only the loss needs."""
        return self._main(self._features(rgb, depth)[0], rgb, depth).float().sigmoid()

    @torch.no_grad()
    def explain(self, rgb: Tensor, depth: Tensor | None = None) -> dict[str, Tensor]:
        """Maps (B, 1, h, w) in 0..1 from inside the network: the five outputs, CSA's spatial gate at each stride, and
        each type of primary capsule's activation."""
        maps: dict[str, Tensor] = {}

        def keep_gate(_: nn.Module, __: object, gate: Tensor) -> None:
            maps[f"CSA gate {sum(name.startswith('CSA') for name in maps) + 1}"] = gate

        def keep_capsules(_: nn.Module, __: object, capsules: Capsules) -> None:
            maps.update({f"capsule {i}": x for i, x in enumerate(capsules.activations.split(1, 1), 1)})

        with ExitStack() as hooks:
            for module in self.modules():
                if isinstance(module, SpatialAttention):
                    hooks.enter_context(module.gate.register_forward_hook(keep_gate))
                elif isinstance(module, PrimaryCapsules):
                    hooks.enter_context(module.register_forward_hook(keep_capsules))
            return {name: logits.sigmoid() for name, logits in self(rgb, depth)._asdict().items()} | maps

    def segments(self) -> list[nn.Module]:
        stages = [stage for module in self.modules() if isinstance(module, Backbone) for stage in module.segments()]
        return [*stages, *self.mfe, *self.sse]

    def part_of(self, path: str) -> str:
        """The rows of the paper's Table 2."""
        top, _, rest = path.partition(".")
        if top not in ("colour", "depth"):
            return {"mfe": "MFE", "sse": "SSE"}.get(top, "LGE, double fusion, gate, heads")
        if path.endswith(".table"):
            return "Position tables"
        return "Backbones" if rest.startswith("backbone") else "ConvNeXts, CSA, 1×1 fusion"

    def _main(self, features: Tensor, rgb: Tensor, depth: Tensor | None) -> Tensor:
        logits = _to_input(self.heads["main"](features), rgb)
        if self.guide is None:
            return logits
        return logits + _to_input(self.guide(features), rgb) * GUIDE_GAIN * ((0 if depth is None else depth) - 0.5)

    def _features(self, rgb: Tensor, depth: Tensor | None) -> tuple[Tensor, ...]:
        if depth is None:
            depth = torch.zeros_like(rgb[:, :1])
        if rgb.ndim != 4 or rgb.shape[1] != 3 or depth.shape != rgb[:, :1].shape:
            shapes = f"{tuple(rgb.shape)} and {tuple(depth.shape)}"
            raise VisionkitError(f"LFSS takes rgb (B, 3, H, W) and depth (B, 1, H, W), not {shapes}.")
        if self.centre_depth:
            depth = depth - depth.mean((2, 3), keepdim=True) + 0.5
        encoded = self.colour(_pad(rgb), self.depth(_pad(depth)) if self.depth else None)
        levels = [mfe(x) for mfe, x in zip(self.mfe, encoded, strict=True)]
        for i in reversed(range(len(self.sse))):
            levels[i] = self.sse[i](levels[i], levels[min(i + 1, 3)], levels[max(i - 1, 0)])
        l1, l2, l3, pose_map = self.lge(levels[1:]) if self.lge is not None else (*levels[:0:-1], levels[3])
        return self.gate(levels[0], l3), l1, l2, l3, pose_map


def _pad(x: Tensor) -> Tensor:
    """Up to a multiple of the stride: PVT rounds other sizes up and ConvNeXt rounds them down."""
    bottom, right = (round_up(side, STRIDE) - side for side in x.shape[2:])
    return F.pad(x, (0, right, 0, bottom), mode="replicate") if is_exporting() or bottom or right else x


def _to_input(logits: Tensor, rgb: Tensor) -> Tensor:
    height, width = rgb.shape[2:]
    return resize(logits, (round_up(height, STRIDE), round_up(width, STRIDE)))[..., :height, :width]

"""A feature pyramid from a plain vision transformer, whose tokens all lie at one stride."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks.conv import ConvNormAct

TOKEN_STRIDE = 16
TABLE_SIDE = 16  # the position table is resampled once to this many tokens a side, near the grids that it will serve
STAGES = 4


def is_vit(model: nn.Module) -> bool:
    """Whether a timm model is one run of transformer blocks over patches."""
    strides = {level["reduction"] for level in getattr(model, "feature_info", ())}
    return len(strides) == 1 and all(
        hasattr(model, name) for name in ("patch_embed", "blocks", "forward_intermediates")
    )


class ViTStages(nn.Module):
    """The tokens after each quarter of a timm ViT's blocks, side by side: (B, 3, H, W) → (B, channels, h, w).

    The image is resized so that one patch covers 16 pixels, whatever the patch size. That holds for timm's
    `VisionTransformer`, such as DINOv2, DeiT III, CLIP and SigLIP. Other families, such as EVA, DINOv3 and BEiT, tie
    their positions to one grid, so they see each image at the size that they were trained at.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.ends = sorted({math.ceil(len(model.blocks) * stage / STAGES) for stage in range(1, STAGES + 1)})
        self.channels = model.embed_dim * len(self.ends)
        self.any_size = (
            type(model) is VisionTransformer and type(model.patch_embed) is PatchEmbed and model.pos_embed is not None
        )
        if self.any_size:
            model.set_input_size(img_size=tuple(TABLE_SIDE * side for side in model.patch_embed.patch_size))
        model.prune_intermediate_layers(1, prune_head=True)
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        model = self.model
        if not self.any_size:
            images = F.interpolate(images, model.patch_embed.img_size, mode="bilinear")
            last_blocks = [end - 1 for end in self.ends]
            return torch.cat(model.forward_intermediates(images, last_blocks, norm=True, intermediates_only=True), 1)
        rows, columns = (side // TOKEN_STRIDE for side in images.shape[2:])
        height, width = model.patch_embed.patch_size
        x, outputs = self._embed(F.interpolate(images, (rows * height, columns * width), mode="bilinear")), []
        for count, block in enumerate(model.blocks, 1):
            x = block(x)
            if count in self.ends:
                outputs.append(model.norm(x[:, model.num_prefix_tokens :]))
        return torch.cat(outputs, 2).reshape(-1, rows, columns, self.channels).permute(0, 3, 1, 2)

    def _embed(self, images: Tensor) -> Tensor:
        """timm's embedding for any grid. Its own resamples the positions with antialiasing, which ONNX lacks."""
        model = self.model
        patches = model.patch_embed.proj(images)
        table = model.pos_embed[:, -(TABLE_SIDE**2) :].reshape(1, TABLE_SIDE, TABLE_SIDE, -1).permute(0, 3, 1, 2)
        positions = F.interpolate(table, patches.shape[2:], mode="bicubic")
        x = model.patch_embed.norm(patches.flatten(2).transpose(1, 2)) + positions.flatten(2).transpose(1, 2)
        if model.num_prefix_tokens:
            prefix = torch.cat([token for token in (model.cls_token, model.reg_token) if token is not None], 1)
            if not model.no_embed_class:
                prefix = prefix + model.pos_embed[:, : model.num_prefix_tokens]
            x = torch.cat([prefix.expand(x.shape[0], -1, -1), x], 1)
        return model.norm_pre(x)

    def first_stages(self, count: int) -> list[nn.Module]:
        """The modules of the first `count` quarters."""
        if count >= len(self.ends):
            return [self.model]
        return [self.model.patch_embed, *self.model.blocks[: self.ends[count - 1]]] if count else []


class TokenPyramid(nn.Module):
    """Maps at `strides` from tokens and their image, whose sides are multiples of 16.

    A level finer than the tokens unfolds each token into its cells, and adds edges from a small convolutional stem.

    >>> pyramid = TokenPyramid(32, strides=(8, 16, 32))
    >>> [tuple(x.shape[1:]) for x in pyramid(torch.rand(1, 32, 4, 6), torch.rand(1, 3, 64, 96))]
    [(96, 8, 12), (192, 4, 6), (256, 2, 3)]
    """

    WIDTHS = {2: 16, 4: 48, 8: 96, 16: 192, 32: 256}  # noqa: RUF012
    MERGED = 384

    def __init__(self, in_channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides, self.channels = list(strides), [self.WIDTHS[stride] for stride in strides]
        self.merge = ConvNormAct(in_channels, self.MERGED, 1, activation="silu")
        self.levels = nn.ModuleList(self._level(stride) for stride in strides)
        fine = [stride for stride in self.WIDTHS if stride <= max((s for s in strides if s < TOKEN_STRIDE), default=0)]
        self.stem = nn.ModuleList(
            ConvNormAct(self.WIDTHS.get(stride // 2, 3), self.WIDTHS[stride], stride=2, activation="silu")
            for stride in fine
        )

    def _level(self, stride: int) -> nn.Module:
        if stride > TOKEN_STRIDE:
            return ConvNormAct(self.MERGED, self.WIDTHS[stride], stride=2, activation="identity")
        cells = TOKEN_STRIDE // stride
        unfolded = ConvNormAct(self.MERGED, self.WIDTHS[stride] * cells**2, 1, activation="identity")
        return nn.Sequential(unfolded, nn.PixelShuffle(cells)) if cells > 1 else unfolded

    def forward(self, tokens: Tensor, images: Tensor) -> list[Tensor]:
        merged = self.merge(F.interpolate(tokens, [side // TOKEN_STRIDE for side in images.shape[2:]], mode="bilinear"))
        edges, x = {}, images
        for stride, conv in zip(self.WIDTHS, self.stem, strict=False):
            edges[stride] = x = conv(x)
        return [
            level(merged) + edges[stride] if stride in edges else level(merged)
            for stride, level in zip(self.strides, self.levels, strict=True)
        ]

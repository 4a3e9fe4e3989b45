"""Network blocks that know no model. Feature maps are (B, C, H, W) throughout."""

from visionkit.blocks.activations import Mish, SiLU, Smish, make_activation, smish
from visionkit.blocks.aspp import ASPP
from visionkit.blocks.attention import CSA, ChannelAttention, SpatialAttention
from visionkit.blocks.backbone import Backbone
from visionkit.blocks.capsules import CapsuleRouting, Capsules, PrimaryCapsules, em_routing
from visionkit.blocks.conv import AsymmetricConv2d, ConvNormAct, fold
from visionkit.blocks.dynamic import AttentionConv2d, DynamicConv2d
from visionkit.blocks.elan import EELAN, ELAN, SPPCSPC, Down, SpaceToDepth
from visionkit.blocks.implicit import ImplicitAdd, ImplicitConv2d, ImplicitMultiply
from visionkit.blocks.parts import replace_parts
from visionkit.blocks.position import PositionTable, resize

__all__ = [
    "ASPP",
    "CSA",
    "EELAN",
    "ELAN",
    "SPPCSPC",
    "AsymmetricConv2d",
    "AttentionConv2d",
    "Backbone",
    "CapsuleRouting",
    "Capsules",
    "ChannelAttention",
    "ConvNormAct",
    "Down",
    "DynamicConv2d",
    "ImplicitAdd",
    "ImplicitConv2d",
    "ImplicitMultiply",
    "Mish",
    "PositionTable",
    "PrimaryCapsules",
    "SiLU",
    "Smish",
    "SpaceToDepth",
    "SpatialAttention",
    "em_routing",
    "fold",
    "make_activation",
    "replace_parts",
    "resize",
    "smish",
]

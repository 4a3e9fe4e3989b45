"""A faster backward pass on the CPU for large depthwise kernels, which take a quarter of a ConvNeXt's step.

oneDNN has fast code for their forward pass, but not for their weights' gradient. That gradient is itself a depthwise
convolution: of each image's channel, with the output's gradient as the kernel.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_KERNEL = 5  # oneDNN's own code is the faster below this


def speed_up_depthwise(network: nn.Module) -> None:
    """Swap in `DepthwiseConv2d` where it fits. Outputs, gradients and the state dict stay the same."""
    for path, conv in list(network.named_modules()):
        if path and type(conv) is nn.Conv2d and conv.groups == conv.in_channels == conv.out_channels:
            side = conv.kernel_size[0]
            geometry = conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.padding_mode
            centred = (side, side), (side // 2, side // 2), (1, 1), (1, 1), "zeros"
            if side >= LEAST_KERNEL and side % 2 and geometry == centred:
                network.set_submodule(path, DepthwiseConv2d(conv))


class DepthwiseConv2d(nn.Conv2d):
    """Stands in for a centred depthwise convolution, with its parameters."""

    def __init__(self, conv: nn.Conv2d) -> None:
        channels, side = conv.groups, conv.kernel_size[0]
        super().__init__(channels, channels, side, padding=side // 2, groups=channels, device="meta")
        self.weight, self.bias, self.training = conv.weight, conv.bias, conv.training

    def forward(self, x: Tensor) -> Tensor:
        gains = x.is_cpu and self.weight.requires_grad and not torch.compiler.is_compiling()
        return _Depthwise.apply(x, self.weight, self.bias) if gains else super().forward(x)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.conv2d(x, weight, bias, padding=weight.shape[2] // 2, groups=len(weight))


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output = _convolve(x, weight, bias)
        ctx.save_for_backward(x.to(output.dtype), weight.to(output.dtype))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (batch, channels, height, width) = ctx.saved_tensors, gradient.shape
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        planes = x.permute(2, 3, 0, 1).contiguous().view(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = gradient.reshape(-1, 1, height, width)
        per_image = F.conv2d(planes, kernels, padding=weight.shape[2] // 2, groups=batch * channels)
        return (
            _convolve(gradient, weight.flip(2, 3)) if ctx.needs_input_grad[0] else None,
            per_image.reshape(batch, *weight.shape).sum(0),
            gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None,
        )

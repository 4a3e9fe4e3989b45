"""What this machine has, and how to get the most from its CPU."""

import ctypes
import platform

import torch
from torch import nn

from visionkit.errors import VisionkitError

# Below this, a network on a CPU is bound by memory and overhead, and the casts of bfloat16 cost more than it gains.
LARGE_NETWORK = 3_000_000
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def find_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise VisionkitError(f"The device '{name}' is not available here. Try auto or cpu.") from error
    return device


def gains_from_bf16(network: nn.Module) -> bool:
    """Whether this CPU runs the network faster in bfloat16."""
    large = sum(parameter.numel() for parameter in network.parameters()) > LARGE_NETWORK
    return large and torch.cpu._is_avx512_bf16_supported()


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, which must then fault in and zero every page of the next
    activation. This makes it keep them for reuse, for the rest of the process."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that glibc allows
        mallopt(_TRIM_THRESHOLD, 1 << 30)

"""What this machine has, and how to get the most from its CPU."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from visionkit.errors import VisionkitError

if TYPE_CHECKING:  # the command line imports this module, and exports predict without torch
    import torch

# Below this, a network on a CPU is bound by memory and overhead, and the casts of bfloat16 cost more than it gains.
LARGE_NETWORK = 3_000_000
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 32 << 20  # the most to which glibc raises its own mmap threshold, and the most that it allows
_holders: list[None] = []


def find_device(name: str | torch.device) -> torch.device:
    import torch

    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise VisionkitError(f"The device '{name}' is not available here. Try auto or cpu.") from error
    return device


def thread_count() -> int:
    """The threads that one process should use: torch's setting if torch is loaded, which is not done for this."""
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    import cv2

    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else cv2.getNumberOfCPUs()


def gains_from_bf16(network: torch.nn.Module) -> bool:
    """Whether this CPU runs the network faster in bfloat16."""
    import torch

    large = sum(parameter.numel() for parameter in network.parameters()) > LARGE_NETWORK
    return large and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Make glibc keep large freed blocks for reuse. It would hand them back to the system, which must then fault in and
    zero every page of the next activation.

    On leaving, the memory is handed back. glibc cannot be told to adapt its two thresholds again, so they are left
    where its own adaptation ends in any process that frees large blocks.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
    _holders.append(None)
    try:
        yield
    finally:
        _holders.pop()
        if not _holders:
            libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)
            libc.malloc_trim(0)

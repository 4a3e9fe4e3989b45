"""Settings that depend on the machine."""

from typing import Any

import torch
from torch import nn

from visionkit.runtime.machine import gains_from_bf16


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def process_count(trainer: dict[str, Any]) -> int:
    """How many processes these Trainer arguments ask for."""
    devices = trainer["devices"]
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if uses_cuda(trainer["accelerator"]) else 1
    return (len(devices) if isinstance(devices, list) else int(devices)) * trainer["num_nodes"]


def best_precision(network: nn.Module, accelerator: str) -> str:
    """Mixed precision where the hardware gains from it."""
    if uses_cuda(accelerator):
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if gains_from_bf16(network) else "32-true"


def best_workers(accelerator: str, devices: int) -> int:
    """Loader processes per device. On a CPU they would only take cores from the network."""
    # torch's thread count follows what SLURM, or a sweep's `jobs`, has given this process.
    return min(max(torch.get_num_threads() // devices, 2), 8) if uses_cuda(accelerator) else 0

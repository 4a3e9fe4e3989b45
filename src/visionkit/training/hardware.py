"""Settings that depend on the machine."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from timm.layers import convert_sync_batchnorm
from torch import nn

from visionkit.runtime.machine import gains_from_bf16


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def unusable_gpu() -> str | None:
    """Why torch cannot use this machine's NVIDIA GPU, if there is one that the user has not hidden."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if torch.cuda.device_count() or Path("/proc/driver/nvidia/gpus").exists() or shutil.which("nvidia-smi"):
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            return str(error).splitlines()[0]
    return None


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


def best_workers(devices: int) -> int:
    """Loader processes for each of a machine's GPUs. Each GPU's own process keeps a core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(int(os.environ.get("SLURM_CPUS_PER_TASK", cores // devices)) - 1, 2), 8)


class TimmSyncBatchNorm(TorchSyncBatchNorm):
    """A Lightning plugin for synchronised batch norm that keeps the activations inside timm's norm layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        return model  # in evaluation mode the layers compute the same, without other ranks

"""`jobs=` and `launcher=slurm`, as settings of Hydra's joblib and submitit launchers."""

import os
from typing import Any

from visionkit.config.keys import Config
from visionkit.errors import VisionkitError, import_extra

_JOBLIB = "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher"
_SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher."
GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres")
_ANY_CLUSTER = ("submitit_folder", "name", "timeout_min", "nodes", "tasks_per_node", "gpus_per_node")


def launcher_for(config: Config, chosen: Config | None) -> Config | None:
    """The node `hydra.launcher` for a job. `chosen` is the user's own, and None stands for Hydra's basic launcher."""
    if config["launcher"]:
        return _slurm(config)
    if chosen and chosen["_target_"] != _JOBLIB:
        return chosen
    return {**(chosen or {}), "_target_": _JOBLIB, "n_jobs": config["jobs"]} if config["jobs"] > 1 else chosen


def is_queue(launcher: Config | None) -> bool:
    """Whether its jobs run apart from this process, and may outlive it."""
    return launcher is not None and launcher["_target_"] != _JOBLIB


def _slurm(config: Config) -> Config:
    import_extra("hydra_plugins.hydra_submitit_launcher", "slurm")
    options, trainer = {key.removeprefix("slurm_"): x for key, x in config["launcher"].items()}, config["trainer"]
    if not isinstance(devices := trainer["devices"], int) or devices < 1:
        raise VisionkitError("launcher=slurm needs trainer.devices= as a number of devices per node.")
    wants_gpus = trainer["accelerator"] in ("gpu", "cuda") or (trainer["accelerator"] == "auto" and devices > 1)
    names_gpus = any(options.get(key) is not None for key in GPU_KEYS)
    node: dict[str, Any] = {
        "submitit_folder": "${hydra.sweep.dir}/slurm",
        "name": "visionkit",
        "nodes": trainer["num_nodes"],
        "tasks_per_node": devices,
        "gpus_per_node": devices if wants_gpus and not names_gpus else None,
        "cpus_per_task": (8 if config["workers"] is None else config["workers"]) + 1,
        "max_num_timeout": options.pop("max_requeues"),
    }
    local = options.pop("cluster") == "local"
    node |= {key: value for key, value in options.items() if value is not None}
    if local:  # which has no srun, so the one task starts the ranks
        return {
            "_target_": f"{_SUBMITIT}LocalLauncher",
            **{key: node[key] for key in _ANY_CLUSTER},
            "tasks_per_node": 1,
        }
    # srun does not inherit the job's CPUs, and would wait for the other ranks of one that has failed.
    node["srun_args"] = [f"--cpus-per-task={node['cpus_per_task']}", "--kill-on-bad-exit", *node.get("srun_args", ())]
    return {"_target_": f"{_SUBMITIT}SlurmLauncher", **{key: x for key, x in node.items() if x is not None}}


def slots_for(launcher: Config | None, configs: list[Config]) -> list[dict[str, str]]:
    """The environments that divide the cores and the GPUs among the jobs that joblib runs at once."""
    if launcher is None or is_queue(launcher):
        return [{}]
    import joblib
    import torch

    from visionkit.training.hardware import process_count, uses_cuda

    at_once = min(joblib.effective_n_jobs(launcher.get("n_jobs", -1)), len(configs))
    each = max(process_count(config["trainer"]) for config in configs)
    threads = str(max(torch.get_num_threads() // (at_once * each), 1))
    slots = [{"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads} for _ in range(at_once)]
    if any(uses_cuda(config["trainer"]["accelerator"]) for config in configs):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [str(gpu) for gpu in range(torch.cuda.device_count())]
        if launcher.get("n_jobs", -1) < 0:  # as many as fit
            del slots[max(len(gpus) // each, 1) :]
        if len(slots) * each > len(gpus):
            raise VisionkitError(f"jobs={at_once} needs {at_once * each} GPUs, but there are {len(gpus)}.")
        for position, slot in enumerate(slots):
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[position * each : (position + 1) * each])
    return slots

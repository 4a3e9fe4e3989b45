"""Ranks that torchrun or srun has started. Each runs the whole command, so they must agree on one run folder."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from visionkit.errors import VisionkitError
from visionkit.reports.terminal import console

ERROR_FILE = "error.txt"
T = TypeVar("T")


class Ranks(NamedTuple):
    """This process's `rank` among `total`, of which `per_node` are on one machine, and who started them."""

    rank: int = 0
    total: int = 1
    per_node: int = 1
    starter: str | None = None


def outside_ranks() -> Ranks:
    get = os.environ.get
    if "RANK" in os.environ and (total := int(get("WORLD_SIZE", 1))) > 1:
        return Ranks(int(os.environ["RANK"]), total, int(get("LOCAL_WORLD_SIZE", total)), "torchrun")
    # An allocation's own shell has SLURM_NTASKS too, but no step.
    if (total := int(get("SLURM_STEP_NUM_TASKS", get("SLURM_NTASKS", 1) if get("SLURM_STEP_ID") else 1))) > 1:
        nodes = int(get("SLURM_STEP_NUM_NODES", get("SLURM_NNODES", 1)))
        return Ranks(int(get("SLURM_PROCID", 0)), total, total // nodes, "srun")
    return Ranks()


def cluster_environment() -> Any:
    """Left to itself, Lightning takes any SLURM allocation for one whose ranks have been started."""
    from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

    if outside_ranks().starter == "srun":
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(outside_ranks().per_node))  # or Lightning refuses `srun -n`
        return SLURMEnvironment(auto_requeue=False)
    return TorchElasticEnvironment() if outside_ranks().starter else LightningEnvironment()


def on_first_rank(work: Callable[[], T]) -> T:
    """Rank 0 does the work, and every rank gets its result or its refusal. Lightning reuses the process group."""
    ranks = outside_ranks()
    if ranks.total == 1:
        return work()
    import torch.distributed as dist

    console.quiet = ranks.rank > 0
    if not dist.is_initialized():
        cluster = cluster_environment()
        address = f"tcp://{cluster.main_address}:{cluster.main_port}"
        dist.init_process_group("cpu:gloo" + _nccl(), address, world_size=ranks.total, rank=ranks.rank)
    outcome: list[Any] = [None]
    try:
        outcome = [work() if ranks.rank == 0 else None]
    except VisionkitError as error:
        outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], VisionkitError):
        raise outcome[0]
    return outcome[0]


def _nccl() -> str:
    import torch

    return ",cuda:nccl" if torch.cuda.is_available() and torch.distributed.is_nccl_available() else ""


@contextmanager
def exit_on_error(folder: Path, show: bool) -> Iterator[None]:
    """The first rank to fail writes error.txt, and prints its error if `show`. It exits at once, since an orderly
    shutdown can wait for the other ranks for ever."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, VisionkitError)
        message = f"{error}\n" if expected else f"{type(error).__name__}: {error}\n"
        details = traceback.format_exc() if not expected else f"error: {message}" if show else ""
        with suppress(FileExistsError), (folder / ERROR_FILE).open("x", encoding="utf-8", errors="replace") as file:
            print(details, end="", file=sys.stderr, flush=True)
            file.write(message)  # the ranks are ended as soon as this is there
        sys.stdout.flush()
        os._exit(1)

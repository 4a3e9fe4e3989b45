"""Running saved configs in other processes: here, several at once, or through SLURM.

Lightning starts DDP's other ranks by running the command again. In a worker that command is one run, never a whole
sweep or a notebook.
"""

import os
import queue
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import IO, Any

from visionkit.errors import VisionkitError, import_extra
from visionkit.workflows.runs import Run
from visionkit.workflows.worker import ERROR_FILE, Job


def failure(run: Run) -> str:
    """Why a worker did not finish its run."""
    error = run.dir / ERROR_FILE
    return (
        error.read_text(encoding="utf-8").strip()
        if error.exists()
        else "it left no message: it was killed, or has not ended"
    )


def refuse_outside_ranks(config: dict[str, Any]) -> None:
    """Ranks that someone else started would each make a run folder of their own."""
    if max(int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")) > 1:
        raise VisionkitError(
            "Start visionkit once, without torchrun or srun. It starts its own ranks: trainer.devices=N."
        )
    if config["trainer"]["num_nodes"] > 1 and not config.get("launcher"):
        raise VisionkitError("trainer.num_nodes above 1 needs `visionkit train launcher=slurm`.")


def needs_workers(config: dict[str, Any]) -> bool:
    """Whether this process must start other ranks, by `run_apart`."""
    from visionkit.training.hardware import process_count

    refuse_outside_ranks(config)
    return process_count(config["trainer"]) > 1


def run_apart(run: Run) -> Run:
    """One run, with its output on this terminal."""
    if run.config.get("launcher"):
        list(_submit([run]))
    else:
        _work(run, {}, None)
    if not run.finished:
        raise VisionkitError(failure(run))
    return run


def _work(run: Run, environment: dict[str, str], log: IO[bytes] | None) -> None:
    (run.dir / ERROR_FILE).unlink(missing_ok=True)
    command = [sys.executable, "-m", "visionkit.workflows.worker", str(run.dir.absolute())]
    subprocess.run(command, env=os.environ | environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False)


def run_jobs(runs: Sequence[Run], at_once: int) -> Iterator[Run]:
    """Yield each run when its process has ended, finished or not."""
    if not runs:
        return
    if runs[0].config["launcher"]:
        yield from _submit(runs)
        return
    free: queue.Queue[dict[str, str]] = queue.Queue()
    for slot in _slots(runs, at_once):
        free.put(slot)

    def work(run: Run) -> Run:
        slot = free.get()
        try:
            with (run.dir / "log.txt").open("ab") as log:
                _work(run, slot, log)
        finally:
            free.put(slot)
        return run

    pool = ThreadPoolExecutor(at_once)
    try:
        yield from (future.result() for future in as_completed([pool.submit(work, run) for run in runs]))
    finally:
        pool.shutdown(cancel_futures=True)


def _slots(runs: Sequence[Run], at_once: int) -> list[dict[str, str]]:
    """The environments that share the cores and the GPUs out among the jobs that run at once."""
    if at_once == 1:
        return [{}]
    import torch

    from visionkit.training.hardware import process_count, uses_cuda

    trainers = [run.config["trainer"] for run in runs]
    each = max(map(process_count, trainers))
    slots = [{"OMP_NUM_THREADS": str(max(torch.get_num_threads() // (at_once * each), 1))} for _ in range(at_once)]
    if any(uses_cuda(trainer["accelerator"]) for trainer in trainers):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [str(gpu) for gpu in range(torch.cuda.device_count())]
        if at_once * each > len(gpus):
            raise VisionkitError(f"jobs={at_once} needs {at_once * each} GPUs, but there are {len(gpus)}.")
        for position, slot in enumerate(slots):
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[position * each : (position + 1) * each])
    return slots


def _submit(runs: Sequence[Run]) -> Iterator[Run]:
    """Queue one SLURM job per run, with one task per device, and wait for them."""
    submitit = import_extra("submitit", "slurm")
    jobs: dict[Run, Any] = {}
    for run in runs:
        options, trainer = dict(run.config["launcher"]), run.config["trainer"]
        if not isinstance(trainer["devices"], int) or trainer["devices"] < 1:
            raise VisionkitError("launcher=slurm needs trainer.devices= as a number of devices per node.")
        (run.dir / ERROR_FILE).unlink(missing_ok=True)
        try:
            executor = submitit.AutoExecutor(
                run.dir.absolute() / "slurm", options.pop("cluster"), slurm_max_num_timeout=options.pop("max_requeues")
            )
            executor.update_parameters(
                name="visionkit",
                nodes=trainer["num_nodes"],
                tasks_per_node=trainer["devices"] if executor.cluster == "slurm" else 1,
                gpus_per_node=0 if trainer["accelerator"] == "cpu" else trainer["devices"],
                **{key: value for key, value in options.items() if value is not None},
            )
            jobs[run] = executor.submit(Job(), str(run.dir.absolute()))
        except (RuntimeError, NameError, submitit.core.utils.FailedJobError) as error:
            raise VisionkitError(f"The job could not be submitted: {str(error).splitlines()[0]}") from error
    try:
        while jobs:
            time.sleep(2)
            for run in [run for run, job in jobs.items() if job.done()]:
                del jobs[run]
                yield run
    except KeyboardInterrupt:
        for job in jobs.values():
            job.cancel(check=False)
        raise

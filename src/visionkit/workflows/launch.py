"""Doing a run in a process of its own.

Lightning starts DDP's other ranks by running the command again. In a worker that command is one run, never a whole
sweep or a notebook.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from visionkit.config.keys import Config
from visionkit.errors import VisionkitError
from visionkit.workflows.ranks import ERROR_FILE, outside_ranks
from visionkit.workflows.runs import Run


def failure(run: Run) -> str:
    """Why a worker did not finish its run."""
    return run.error or "it left no message: it was killed, or has not ended"


def needs_workers(config: Config) -> bool:
    """Whether this process must start the ranks."""
    from visionkit.training.hardware import process_count

    if outside_ranks().total > 1:
        return False
    if config["trainer"]["num_nodes"] > 1:
        raise VisionkitError("trainer.num_nodes above 1 needs torchrun, srun or launcher=slurm.")
    return process_count(config["trainer"]) > 1


def run_apart(
    run: Run,
    config: Config | None = None,
    log: IO[bytes] | None = None,
    environment: Mapping[str, str] = {},
    wanted: Callable[[], bool] = lambda: True,
) -> Run:
    """Wait for a worker that does `config`, by default the run's own, for as long as it is `wanted`.

    Every rank watches one pipe from this process. So all end as soon as one fails, or this process dies.
    """
    command = [sys.executable, "-m", "visionkit.workflows.worker", str(run.dir), json.dumps(config or run.config)]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **environment}
    stale = _error_time(run)  # a job that was queued again may find its last start's error, until rank 0 removes it
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=log, stderr=log) as worker:
        while worker.poll() is None and _error_time(run) in (None, stale) and wanted():
            with suppress(subprocess.TimeoutExpired):
                worker.wait(0.2)
    if worker.returncode:
        raise VisionkitError(failure(run))
    return run


def _error_time(run: Run) -> int | None:
    with suppress(FileNotFoundError):
        status = (run.dir / ERROR_FILE).stat()
        return status.st_mtime_ns if status.st_size else None
    return None

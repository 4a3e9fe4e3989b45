"""`python -m visionkit.workflows.worker RUN`: do, or go on with, the run whose config is saved in that folder."""

import os
import sys
import time
from pathlib import Path
from typing import Any

from visionkit.errors import VisionkitError
from visionkit.media.files import write_text
from visionkit.reports.terminal import console
from visionkit.workflows.runs import Run

ERROR_FILE = "error.txt"


class Job:
    """One rank's work. The process that started the job reads why it failed from the run's error.txt."""

    def __call__(self, folder: str) -> int:
        started, run = time.monotonic(), Run(Path(folder))
        first = not any(int(os.environ.get(name, 0)) for name in ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
        console.quiet = not first
        try:
            from visionkit.workflows.evaluate import run_evaluation
            from visionkit.workflows.fit import fit

            config = run.config
            if config["command"] == "train":
                fit(config, started, run)
            else:
                run_evaluation(config, run)
        except Exception as error:
            expected = isinstance(error, VisionkitError)
            if first or not (run.dir / ERROR_FILE).exists():
                write_text(run.dir / ERROR_FILE, f"{error}\n" if expected else f"{type(error).__name__}: {error}\n")
            if not expected:
                raise
            return 1
        return 0

    def checkpoint(self, folder: str) -> Any:
        """What submitit queues when SLURM preempts the job or its time is up: the same job, which then resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, folder)


if __name__ == "__main__":
    raise SystemExit(Job()(sys.argv[1]))

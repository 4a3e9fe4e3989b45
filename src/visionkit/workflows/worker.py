"""`python -m visionkit.workflows.worker RUN CONFIG`: one rank of a run, as `launch.run_apart` starts it."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from visionkit.reports.terminal import console
from visionkit.workflows.ranks import exit_on_error, outside_ranks
from visionkit.workflows.runs import Run


def _exit_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the pipe closes
    os._exit(1)


def main() -> None:
    started, run, config = time.monotonic(), Run(Path(sys.argv[1])), json.loads(sys.argv[2])
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if "SUBMITIT_EXECUTOR" in os.environ:  # SLURM warns every process. The parent queues the job again, and exits
        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
    console.quiet = bool(outside_ranks().rank or int(os.environ.get("LOCAL_RANK", 0)))
    try:
        with exit_on_error(run.dir, show=False):
            from visionkit.workflows.evaluate import run_evaluation
            from visionkit.workflows.fit import fit

            if config["command"] == "train":
                fit(config, run, started)
            else:
                run_evaluation(config, run)
    except KeyboardInterrupt:
        os._exit(130)


if __name__ == "__main__":
    main()

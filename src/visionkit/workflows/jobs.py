"""The function that Hydra's launchers run for each job of a sweep."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from visionkit.config.arguments import Arguments
from visionkit.errors import VisionkitError
from visionkit.media.files import write_text
from visionkit.reports.terminal import say
from visionkit.tasks import get_task
from visionkit.workflows.folders import locked
from visionkit.workflows.launch import run_apart
from visionkit.workflows.plan import current_config, finish
from visionkit.workflows.ranks import ERROR_FILE, outside_ranks
from visionkit.workflows.resume import has_work, resumed_config
from visionkit.workflows.runs import Run


@dataclass
class Job:
    """Does or resumes the run in the job's folder, in a fresh process. It never raises, so the other jobs go on.

    Args:
        folder: The sweep's.
        changes: Those to a run that resumes.
        slots: An environment for each job that can run at once.
        owner: The sweep's process, if the job is to end with it.
        search: The sweep's arguments and whether they name the experiment, if the sweeper makes up jobs as it goes.
    """

    folder: Path
    changes: Arguments
    slots: list[dict[str, str]]
    owner: int | None = None
    search: tuple[Arguments, bool] | None = None

    def __call__(self, job: DictConfig) -> float:
        """Returns the best validation score, for a sweeper. A job that fails has 0, the worst."""
        run = Run(Path(HydraConfig.get().runtime.output_dir))
        with ExitStack() as stack:
            if outside_ranks().rank == 0 and not _take(run, stack):
                return 0.0
            try:
                self._work(run, job)
            except VisionkitError as error:
                if not run.error:
                    write_text(run.dir / ERROR_FILE, f"{error}\n")
        if not self._wanted():  # joblib's workers outlive a killed parent, and would take the next job
            os._exit(1)
        say(f"{run.dir.name}: {'failed' if run.error else 'finished'}")
        return 0.0 if run.error else float(run.history[get_task(run.config["task"]).monitor].max())

    def _work(self, run: Run, job: DictConfig) -> None:
        if self.search and not (run.dir / "config.yaml").exists():
            run.save_config(finish(current_config(job, self.search[0]), *self.search) | {"output": str(run.dir)})
        with self._slot() as environment:
            if has_work(run, config := resumed_config(run, self.changes)) and self._wanted():
                with (run.dir / "log.txt").open("ab") as log:
                    run_apart(run, config, log, environment, self._wanted)

    def _wanted(self) -> bool:
        return self.owner in (None, os.getpid(), os.getppid())

    @contextmanager
    def _slot(self) -> Iterator[dict[str, str]]:
        if self.slots == [{}]:
            yield {}
            return
        for position, slot in itertools.cycle(enumerate(self.slots)):
            with suppress(Timeout), FileLock(self.folder / f".slot{position}", timeout=0):
                yield slot
                return
            time.sleep(0.05)


def _take(run: Run, stack: ExitStack) -> bool:
    """Lock the run. If another job is doing it, write nothing: that job would take an error for its own."""
    try:
        stack.enter_context(locked(run.dir))
    except VisionkitError as error:
        say(error)
        if outside_ranks().total > 1:
            os._exit(1)  # which makes srun end this job's other ranks
        return False
    (run.dir / ERROR_FILE).unlink(missing_ok=True)
    return True

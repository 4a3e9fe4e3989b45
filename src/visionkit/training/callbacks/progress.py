"""What a run prints while it trains."""

from typing import Any

from lightning import Callback, Trainer
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn

from visionkit.progress import progress_bar
from visionkit.reports.terminal import console, say
from visionkit.training.callbacks.files import History
from visionkit.training.callbacks.time import TimeBudget


class ProgressLines(Callback):
    """One bar for the whole run, and a line for each validated epoch."""

    def __init__(self, history: History, budget: TimeBudget | None = None) -> None:
        self.history, self.budget = history, budget
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self._bar = progress_bar(console, *columns)
        self._task = self._bar.add_task("Training", total=1)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._steps = trainer.estimated_stepping_batches
        if trainer.is_global_zero and trainer.progress_bar_callback is None:
            self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        done = max(trainer.global_step / self._steps, self.budget.used if self.budget else 0)
        self._bar.update(self._task, completed=done, description=f"Epoch {len(self.history.rows) + 1}")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and pl_module.scores:
            row = self.history.rows[-1]
            values = "  ".join(f"{name} {row[name]:.4f}" for name in ("loss", *pl_module.headline))
            say(f"epoch {row['epoch']:>3}  {row['seconds']:>5.0f} s  {values}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

"""A run's time: measuring it, and ending the run when it is up."""

import time
from typing import Any

from lightning import Callback, LightningModule, Trainer

from visionkit.training.schedulers import ProgressLR

VALIDATION_FRACTION = 0.05  # of the time, which leaves the end of some epochs without a validation
GRACE = 10  # seconds of the closing work that may fall after the time is up


class Stopwatch(Callback):
    """The `seconds` since `started`, a `time.monotonic()`, with those from before a resume."""

    def __init__(self, started: float | None = None) -> None:
        self.started = time.monotonic() if started is None else started
        self.first_step: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "first_step": self.first_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.started -= state_dict["seconds"]
        self.first_step = state_dict["first_step"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.first_step is None:
            self.first_step = self.seconds


class TimeBudget(Stopwatch):
    """Ends a run after `minutes`, and fits our schedulers to that time. Rank 0 keeps the time.

    It leaves time to validate `val_images` and save once more, and then to score `final_images`.
    """

    def __init__(
        self, minutes: float, started: float | None = None, val_images: int = 1, final_images: int = 0
    ) -> None:
        super().__init__(started)
        self.minutes, self.val_images, self.final_images = minutes, val_images, final_images
        self.used = 0.0  # the fraction of the budget
        self._pause: float | None = None  # seconds to validate and save
        self._paused_at: float | None = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"pause": self._pause}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._pause = state_dict.get("pause")

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.state_key not in checkpoint["callbacks"] and "Stopwatch" in checkpoint["callbacks"]:
            self.load_state_dict(checkpoint["callbacks"]["Stopwatch"])  # the run had no budget until now

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._begun = self._resumed_at = self.seconds
        self._images, self._paused_at, self._every_epoch = 0, None, trainer.check_val_every_n_epoch == 1
        self._advance(trainer, pausing=False)
        trainer.should_stop = self.used >= 1 and trainer.global_step > 0  # resumed after its last step

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._paused_at = self.seconds

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._paused_at is not None:
            self._pause, self._paused_at, self._resumed_at = self.seconds - self._paused_at, None, self.seconds

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._images += len(batch[0]) * trainer.world_size
        self._advance(trainer, pausing=trainer.is_last_batch)
        if self._every_epoch and trainer.is_last_batch:
            due = (self._pause or 0) <= VALIDATION_FRACTION * (self.seconds - self._resumed_at)
            trainer.check_val_every_n_epoch = 1 if trainer.strategy.broadcast(due) else trainer.current_epoch + 2
        if self.used >= 1:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # the last weights are always validated

    def _advance(self, trainer: Trainer, pausing: bool) -> None:
        pause, start = self._pause, self.first_step or 0
        if pause is None:  # until it is measured, evaluating an image counts as half of training on one
            pause = (self.seconds - self._begun) / self._images / 2 * self.val_images if self._images > 16 else 0
        end = 60 * self.minutes - max(pause * (1 + self.final_images / self.val_images) - GRACE, 0)
        no_time_after = pausing and self.seconds + pause >= end
        self.used = trainer.strategy.broadcast(
            1.0 if no_time_after else (self.seconds - start) / max(end - start, 1e-3)
        )
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ProgressLR):
                config.scheduler.set_time_used(self.used)

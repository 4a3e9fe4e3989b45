"""How far a run has come, by steps or by minutes. It sets the learning rate and ends the run."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from visionkit.training.data import Batch

VALIDATION_SHARE = 0.05  # of a run by minutes, which leaves the end of some epochs without a validation
GRACE = 10  # seconds of the closing work that may fall after the time is up


class Clock(Callback):
    """`progress` goes from 0 to 1 over the trainer's epochs, `steps` or `minutes`, whichever ends first.

    The minutes count from `started`, a `time.monotonic()`. They leave time to validate `val_images` and save once more,
    and then to score `final_images`. Rank 0 keeps the time, and a checkpoint keeps the time used.
    """

    def __init__(
        self,
        schedule: Callable[[float, float], float],
        seed: int = 0,
        steps: int | None = None,
        minutes: float | None = None,
        started: float | None = None,
        val_images: int = 1,
        final_images: int = 0,
    ) -> None:
        self.schedule, self.seed, self.steps, self.minutes = schedule, seed, steps, minutes
        self.started = time.monotonic() if started is None else started
        self.val_images, self.final_images = val_images, final_images
        self.progress = 0.0
        self._first_step: float | None = None
        self._pause: float | None = None  # seconds to validate and save
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "first_step": self._first_step, "pause": self._pause}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.started -= state_dict["seconds"]
        self._first_step, self._pause = state_dict["first_step"], state_dict["pause"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._first_step is None:
            self._first_step = self.seconds
        limits = (trainer.estimated_stepping_batches, self.steps or 0)
        self._steps = min((limit for limit in limits if limit > 0), default=math.inf)
        self._begun, self._images, self._paused_at = self.seconds, 0, None
        self._resumed_at, self._every_epoch = self.seconds, trainer.check_val_every_n_epoch == 1
        self._advance(trainer, pausing=False)
        trainer.should_stop = self.progress >= 1 and trainer.global_step > 0  # resumed after its last step

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._paused_at = self.seconds

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        if self._paused_at is not None:
            self._pause, self._paused_at, self._resumed_at = self.seconds - self._paused_at, None, self.seconds
        torch.manual_seed(hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)))  # for drop path
        epochs = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * self.schedule(self.progress, epochs)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._images += len(batch.seeds) * trainer.world_size
        self._advance(trainer, pausing=trainer.is_last_batch)
        if self.minutes and self._every_epoch and trainer.is_last_batch:
            due = (self._pause or 0) <= VALIDATION_SHARE * (self.seconds - self._resumed_at)
            trainer.check_val_every_n_epoch = 1 if trainer.strategy.broadcast(due) else trainer.current_epoch + 2
        if self.progress >= 1:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # the last weights are always validated

    def _advance(self, trainer: Trainer, pausing: bool) -> None:
        progress = trainer.global_step / self._steps
        if self.minutes and self._first_step is not None:
            pause = self._pause
            if pause is None:  # until it is measured, evaluating an image counts as half of training on one
                pause = (self.seconds - self._begun) / self._images / 2 * self.val_images if self._images > 16 else 0
            end = 60 * self.minutes - max(pause * (1 + self.final_images / self.val_images) - GRACE, 0)
            share = (self.seconds - self._first_step) / max(end - self._first_step, 1e-3)
            no_time_after = pausing and self.seconds + pause >= end
            progress = max(progress, trainer.strategy.broadcast(1.0 if no_time_after else share))
        self.progress = min(progress, 1.0)

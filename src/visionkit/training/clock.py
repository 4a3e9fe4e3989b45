"""How far a run has come, by steps or by minutes. It sets the learning rate and ends the run."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from visionkit.training.data import Batch

GRACE = 10  # seconds of the closing evaluation that may fall after the time is up


class Clock(Callback):
    """`progress` goes from 0 to 1 over the run's steps or its `minutes`, whichever ends first.

    The minutes count from `started`, a `time.monotonic()`, and leave time to evaluate `closing_images` at the end.
    Rank 0 keeps the time, and a checkpoint keeps the time used.
    """

    def __init__(
        self,
        schedule: Callable[[float, float], float],
        seed: int = 0,
        minutes: float | None = None,
        started: float | None = None,
        closing_images: int = 0,
    ) -> None:
        self.schedule, self.seed, self.minutes, self.closing_images = schedule, seed, minutes, closing_images
        self.started = time.monotonic() if started is None else started
        self.progress = 0.0
        self._first_step: float | None = None
        self._per_image: float | None = None  # seconds of evaluation
        self._mark, self._images = 0.0, 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "first_step": self._first_step, "per_image": self._per_image}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.started -= state_dict["seconds"]
        self._first_step, self._per_image = state_dict["first_step"], state_dict["per_image"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._first_step is None:
            self._first_step = self.seconds
        self._steps = trainer.estimated_stepping_batches
        self._advance(trainer)
        trainer.should_stop = self.progress >= 1 and trainer.global_step > 0  # resumed after its last step

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark, self._images = self.seconds, 0

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        # Drop path draws the same after a resume.
        torch.manual_seed(hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)))
        epochs = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * self.schedule(self.progress, epochs)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._images += len(batch.seeds) * trainer.world_size
        self._advance(trainer)
        if self.progress >= 1:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # the last weights are always validated

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_start = self.seconds

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._per_image = (self.seconds - self._validation_start) / pl_module.scores.metrics["images"]

    def _advance(self, trainer: Trainer) -> None:
        progress = trainer.global_step / self._steps if 0 < self._steps < math.inf else 0.0
        if self.minutes and self._first_step is not None:
            # Until one is measured, evaluating an image counts as half of training on it.
            guess = (self.seconds - self._mark) / self._images / 2 if self._images > 16 else 0.0
            closing = max((self._per_image or guess) * self.closing_images - GRACE, 0)
            available = max(60 * self.minutes - closing - self._first_step, 1e-3)
            progress = max(progress, trainer.strategy.broadcast((self.seconds - self._first_step) / available))
        self.progress = min(progress, 1.0)

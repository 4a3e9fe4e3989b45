"""Learning-rate schedulers that follow the fraction of the run that has passed, in steps or in time."""

import math
from abc import ABC, abstractmethod
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class ProgressLR(LRScheduler, ABC):
    """Scales each group's learning rate by `factor()`. Call `step` after each optimizer step.

    A Lightning module fills in `total_steps` and `steps_per_epoch`. A run that is resumed with more steps gets the
    longer schedule.
    """

    def __init__(self, optimizer: Optimizer, total_steps: float, steps_per_epoch: float = 1) -> None:
        self.total_steps, self.steps_per_epoch, self._time_used = total_steps, steps_per_epoch, 0.0
        super().__init__(optimizer)

    @abstractmethod
    def factor(self) -> float:
        """The fraction of the peak learning rate for the next step."""

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by time, whichever is further."""
        return min(max(self.last_epoch / self.total_steps, self._time_used), 1.0)

    def set_time_used(self, fraction: float) -> None:
        """Say how much of a time budget has passed."""
        self._time_used = fraction
        self._apply()

    def set_steps_per_epoch(self, steps: float) -> None:
        self.steps_per_epoch = steps
        self._apply()

    def _apply(self) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr

    def get_lr(self) -> list[Any]:
        return [lr * self.factor() for lr in self.base_lrs]

    def get_last_lr(self) -> list[Any]:
        return self.get_lr()

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        self.set_time_used(0)


class Cosine(ProgressLR):
    """YOLOv7's schedule: a linear warm-up, and a cosine down to `final` of the learning rate.

    The warm-up ends after `warmup_epochs`, or after `warmup_fraction` of a shorter run.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: float,
        steps_per_epoch: float = 1,
        final: float = 0.2,
        warmup_epochs: float = 3.0,
        warmup_fraction: float = 0.1,
    ) -> None:
        self.final, self.warmup_epochs, self.warmup_fraction = final, warmup_epochs, warmup_fraction
        super().__init__(optimizer, total_steps, steps_per_epoch)

    def factor(self) -> float:
        cosine = self.final + (1 - self.final) * (1 + math.cos(math.pi * self.progress)) / 2
        if not (self.warmup_epochs and self.warmup_fraction):
            return cosine
        epochs = (self.last_epoch + 1) / self.steps_per_epoch
        return min(max(epochs / self.warmup_epochs, self.progress / self.warmup_fraction), 1) * cosine


class Triangle(ProgressLR):
    """LFSS's schedule: from `low` of the learning rate up to all of it at `peak` of the run, and back."""

    def __init__(self, optimizer: Optimizer, total_steps: float, low: float = 0.01, peak: float = 0.5) -> None:
        self.low, self.peak = low, peak
        super().__init__(optimizer, total_steps)

    def factor(self) -> float:
        height = self.progress / self.peak if self.progress <= self.peak else (1 - self.progress) / (1 - self.peak)
        return self.low + (1 - self.low) * height

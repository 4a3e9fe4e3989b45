"""Callbacks that keep a run's end trustworthy."""

import signal
import threading
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from visionkit.errors import VisionkitError
from visionkit.runtime.scorer import gather

CHECK_EVERY = 10  # batches: looking at the loss makes a GPU wait


class StopOnNonFinite(Callback):
    """Stops the run at a loss or weight that is not finite, before anything is saved."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        for name, term in {**outputs["terms"], "loss": outputs["loss"]}.items():
            self._totals[name] = self._totals.get(name, 0) + term.float()
        if batch_idx % CHECK_EVERY == 0:
            self._check(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        weights = [x for x in pl_module.state_dict().values() if x.is_floating_point()]
        self._totals["weights"] = torch.stack([x.sum() for x in weights]).sum()
        self._check(trainer)

    def _check(self, trainer: Trainer) -> None:
        own, self._totals = [name for name, total in self._totals.items() if not total.isfinite()], {}
        if bad := sorted({name for names in gather(own) for name in names}):
            lr = max(group["lr"] for group in trainer.optimizers[0].param_groups)
            raise VisionkitError(
                f"Training stopped in epoch {trainer.current_epoch + 1}: non-finite {', '.join(bad)} at learning rate "
                f"{lr:.3g} and precision {trainer.precision}. Any checkpoint and model file are from before. "
                "Try a lower optimizer.lr, or trainer.precision=32."
            )


class ValidateLastStep(Callback):
    """Validates a run's last weights, also in the middle of an epoch or between two scheduled validations."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.should_stop or trainer.global_step == trainer.max_steps or (last_epoch and trainer.is_last_batch):
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1


class ResumeByEpoch(Callback):
    """Makes a run with `max_steps` resume with its next epoch, as any other does. It goes before other callbacks.

    Lightning would enter the saved epoch again and count it twice, which shifts the order of the data.
    """

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._max_steps = trainer.max_steps
        if trainer.ckpt_path:
            trainer.fit_loop.epoch_loop.max_steps = -1  # while the loops' state is restored

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self._max_steps


class KeepSigterm(Callback):
    """Puts back the handler that Lightning replaces with one that exits as if the run had succeeded.

    Files are whole at any moment, so the process may simply die, or wait for SLURM to queue it again.
    """

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if threading.current_thread() is threading.main_thread() and self._handler is not None:
            signal.signal(signal.SIGTERM, self._handler)

    on_validation_start = on_train_start

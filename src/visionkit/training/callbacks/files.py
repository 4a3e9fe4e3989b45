"""The files that a run keeps while it trains. Rank 0 alone writes them."""

import math
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger

from visionkit.media.images import write_image
from visionkit.reports.sheets import sheet
from visionkit.reports.tables import write_csv
from visionkit.runtime.scorer import gather
from visionkit.training.callbacks.time import Stopwatch
from visionkit.training.schedulers import ProgressLR


class History(Callback):
    """One row per epoch, of mean losses and validation scores, in `rows` and a CSV file."""

    def __init__(self, path: Path, stopwatch: Stopwatch) -> None:
        self.path, self.stopwatch = path, stopwatch
        self.rows: list[dict[str, float]] = []
        self._lr: float | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._lr = max(group["lr"] for group in trainer.optimizers[0].param_groups)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._lr is None:  # a resumed epoch had no batch left
            return
        logged = {
            key.removeprefix("train/"): x for key, x in trainer.callback_metrics.items() if key.startswith("train/")
        }
        ranks = gather({name: float(x) for name, x in logged.items() if name not in ("loss_step", "loss_epoch")})
        row = {
            "epoch": len(self.rows) + 1,
            "step": trainer.global_step,
            "seconds": round(self.stopwatch.seconds, 1),
            "lr": self._lr,
            **{name: sum(own[name] for own in ranks) / len(ranks) for name in ranks[0]},
            **(pl_module.scores[""].metrics if pl_module.scores else {}),
        }
        row.pop("images", None)
        self.rows.append(row)
        self._lr = None
        if trainer.is_global_zero:
            write_csv(self.path, self.rows)


class SaveProgress(Checkpoint):
    """After each validation, saves the checkpoint to resume from. After the best so far, also model.safetensors, and
    pictures of some predictions.

    A model from the `early` fraction of the schedule gives way to any later one. On a few val images, one that has
    barely trained can be the best by luck.
    """

    def __init__(self, folder: Path, checkpoint: Path, early: float = 0.0) -> None:
        self.folder, self.checkpoint, self.best, self.is_best = folder, checkpoint, -math.inf, False
        self.early, self._due = early, False

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "is_best": self.is_best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.is_best = state_dict["best"], state_dict["is_best"]

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        path = self.folder / "model.safetensors"
        if trainer.ckpt_path and not self.is_best and trainer.strategy.broadcast(not path.exists()):
            self.best, self.is_best = -math.inf, True  # the best model is lost, so the checkpoint's stands in
        if self.is_best and trainer.is_global_zero:  # the run may have been killed between the two files
            pl_module.save(path)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._due = not trainer.sanity_checking
        if not (trainer.is_last_batch or trainer.should_stop):  # by val_check_interval; later weights would differ
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self._due:
            return
        scores, self._due = pl_module.scores[""], False
        self.is_best = scores.metrics[pl_module.monitor] >= self.best
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        if not any(isinstance(own, ProgressLR) and own.progress < self.early for own in schedulers):
            self.best = max(self.best, scores.metrics[pl_module.monitor])
        trainer.save_checkpoint(self.checkpoint, weights_only=False)
        if self.is_best and trainer.is_global_zero:
            pl_module.save(self.folder / "model.safetensors")
            columns = [case.panels() for case in scores.cases["examples"]]
            picture = sheet([column[row] for row in columns[0] for column in columns], len(columns))
            write_image(self.folder / "samples.png", picture)
            for logger in trainer.loggers:
                if isinstance(logger, TensorBoardLogger):
                    logger.experiment.add_image("samples", picture, trainer.global_step, dataformats="HWC")

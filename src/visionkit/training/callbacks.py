"""What a run reports and keeps. Every task uses the same callbacks, and rank 0 alone writes."""

import math
import signal
import threading
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import replacing
from visionkit.media.images import write_image
from visionkit.progress import progress_bar
from visionkit.reports.sheets import sheet
from visionkit.reports.tables import write_csv
from visionkit.reports.terminal import console, say
from visionkit.runtime.model_file import ModelCard, write_model
from visionkit.runtime.scorer import gather
from visionkit.training.clock import Clock

CHECK_EVERY = 10  # batches: looking at the loss makes a GPU wait


class History(Callback):
    """One row per epoch, of mean losses and validation scores, in history.csv and the loggers.

    It stops the run at a loss or weight that is not finite, before anything is saved.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path, self.clock = path, clock
        self.rows: list[dict[str, float]] = []
        self._totals: dict[str, Any] = defaultdict(float)
        self._batches = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]

    def losses(self) -> dict[str, float]:
        """This rank's means over the epoch so far."""
        return {name: float(total) / self._batches for name, total in self._totals.items()}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._totals.clear()
        self._batches, pl_module.scores = 0, None

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._batches += 1
        for name, term in outputs["terms"].items():
            self._totals[name] += term
        if batch_idx % CHECK_EVERY == 0:
            self._check(trainer, self.losses())

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        weights = [x for x in pl_module.state_dict().values() if x.is_floating_point()]
        self._check(trainer, {**self.losses(), "weights": float(torch.stack([x.sum() for x in weights]).sum())})

    def _check(self, trainer: Trainer, values: dict[str, float]) -> None:
        if bad := sorted({name for own in gather(values) for name, value in own.items() if not math.isfinite(value)}):
            rate = max(group["lr"] for group in trainer.optimizers[0].param_groups)
            raise VisionkitError(
                f"Training stopped in epoch {trainer.current_epoch + 1}: non-finite {', '.join(bad)} at learning rate "
                f"{rate:.3g} and precision {trainer.precision}. Any checkpoint and model file are from before. "
                "Try a lower optimizer.lr, or trainer.precision=32."
            )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self._batches:
            return
        ranks = gather(self.losses())
        row = {
            "epoch": len(self.rows) + 1,
            "step": trainer.global_step,
            "seconds": round(self.clock.seconds, 1),
            "lr": max(group["lr"] for group in trainer.optimizers[0].param_groups),
            **{name: sum(own[name] for own in ranks) / len(ranks) for name in ranks[0]},
            **(pl_module.scores.metrics if pl_module.scores else {}),
        }
        row.pop("images", None)
        self.rows.append(row)
        if trainer.is_global_zero:
            write_csv(self.path, self.rows)
            for logger in trainer.loggers:
                logger.log_metrics(row, trainer.global_step)


class BestModel(Callback):
    """After each validation that is the best so far, writes model.safetensors and pictures of some predictions."""

    def __init__(self, folder: Path, card: ModelCard) -> None:
        self.folder, self.card, self.best = folder, card, -math.inf

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not pl_module.scores or (score := pl_module.scores.metrics[pl_module.monitor]) < self.best:
            return
        self.best = score
        if trainer.is_global_zero:
            card = replace(self.card, pipeline=asdict(pl_module.pipeline))
            write_model(self.folder / "model.safetensors", pl_module.evaluated, card)
            columns = [case.panels() for case in pl_module.scores.cases["examples"]]
            picture = sheet([column[row] for row in columns[0] for column in columns], len(columns))
            write_image(self.folder / "samples.png", picture)
            if isinstance(trainer.logger, TensorBoardLogger):
                trainer.logger.experiment.add_image("samples", picture, trainer.global_step, dataformats="HWC")


class LastCheckpoint(Checkpoint):
    """Saves the state to resume from after each validation."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.scores:
            trainer.save_checkpoint(self.path, weights_only=False)


class SafeCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint in one step, and reads one without running anything in it."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's writer hides the system's error
                raise OSError(str(error.__context__ or "the disk may be full")) from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive or a refused pickle can fail in many ways
            raise FileError(Path(path), "is damaged, or holds more than plain values and tensors") from error


class ProgressBar(Callback):
    """One bar for the whole run, and a line for each validated epoch."""

    def __init__(self, clock: Clock, history: History) -> None:
        self.clock, self.history = clock, history
        self._bar: Progress | None = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero:
            return
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self._bar = progress_bar(console, *columns)
        self._task = self._bar.add_task("Training", total=1)
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._bar:
            self._bar.update(
                self._task, completed=self.clock.progress, description=f"Epoch {len(self.history.rows) + 1}"
            )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and pl_module.scores:
            row = self.history.rows[-1]
            values = "  ".join(f"{name} {row[name]:.4f}" for name in ("loss", *pl_module.headline))
            say(f"epoch {row['epoch']:>3}  {row['seconds']:>5.0f} s  {values}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)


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

"""What `visionkit train` adds to a plain `Trainer`. None of it changes the weights, but for the time budget."""

from visionkit.training.callbacks.files import History, SaveProgress
from visionkit.training.callbacks.guards import KeepSigterm, ResumeByEpoch, StopOnNonFinite, ValidateLastStep
from visionkit.training.callbacks.progress import ProgressLines
from visionkit.training.callbacks.time import Stopwatch, TimeBudget

__all__ = [
    "History",
    "KeepSigterm",
    "ProgressLines",
    "ResumeByEpoch",
    "SaveProgress",
    "StopOnNonFinite",
    "Stopwatch",
    "TimeBudget",
    "ValidateLastStep",
]

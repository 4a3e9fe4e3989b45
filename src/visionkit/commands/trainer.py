"""Lightning's Trainer as `train` and `evaluate` both use it."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from visionkit.commands.config import Config
from visionkit.commands.tasks import get_task
from visionkit.data.index import Sample
from visionkit.errors import VisionkitError
from visionkit.runtime.predictor import Predictor
from visionkit.runtime.scorer import Scores
from visionkit.training.hardware import best_workers, process_count


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning's tips and advice concern choices that are made here, and not by the user."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def make_trainer(config: Config, **ours: Any) -> Trainer:
    arguments = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        **config["trainer"],
        **ours,
    }
    if process_count(arguments) == 1:
        arguments["sync_batchnorm"] = False
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise VisionkitError(f"The trainer's settings were refused: {error}") from error


def workers(config: Config) -> int:
    devices = process_count(config["trainer"]) // config["trainer"]["num_nodes"]
    return best_workers(config["trainer"]["accelerator"], devices) if config["workers"] is None else config["workers"]


def score_sets(
    trainer: Trainer, config: Config, model: Predictor[Any], samples: Sequence[Sample], degrade: Any = None
) -> dict[str, Scores]:
    """Run the validation loop over each of the sets that the samples belong to."""
    module_type, data_type = get_task(config["task"]).training_types()
    module, sets, scores = module_type(model.network, model.pipeline, degrade=degrade), defaultdict(list), {}
    for sample in samples:
        sets[sample.subset].append(sample)
    for name, own in sets.items():
        data = data_type([], own, model.pipeline, batch_size=config["batch_size"], workers=workers(config))
        trainer.validate(module, datamodule=data, verbose=False)
        scores[name] = module.scores
    return scores

"""Lightning's Trainer as `train` and `evaluate` both use it."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from visionkit.config.compose import Config, instantiate
from visionkit.data.index import Sample
from visionkit.errors import VisionkitError
from visionkit.runtime.engines import Engine
from visionkit.runtime.pipeline import Pipeline
from visionkit.runtime.scorer import Scores
from visionkit.tasks import get_task
from visionkit.training.callbacks import KeepSigterm, SafeCheckpointIO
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


def make_trainer(config: Config, callbacks: Sequence[Any] = (), **ours: Any) -> Trainer:
    """`callbacks` come before the config's own. `ours` replace its values."""
    given = {key: value for key, value in config["trainer"].items() if key not in ours}
    arguments = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        **instantiate(given),
        **ours,
        "sync_batchnorm": False,  # `fit` converts the network itself, since Lightning would drop timm's activations
        "max_steps": -1,  # the clock counts steps, since Lightning resumes in another way when it does
    }
    # Left to itself, Lightning takes any SLURM allocation for one whose ranks have been started already.
    queued = (config.get("launcher") or {}).get("cluster") == "slurm"
    environment = SLURMEnvironment(auto_requeue=False) if queued else LightningEnvironment()
    arguments["plugins"] = [environment, SafeCheckpointIO(), *arguments.get("plugins", ())]
    arguments["callbacks"] = [KeepSigterm(), *callbacks, *arguments.get("callbacks", ())]
    if process_count(arguments) == 1:
        arguments["strategy"] = "auto"
    if not arguments.get("limit_val_batches", 1):
        raise VisionkitError("trainer.limit_val_batches cannot be 0: validation chooses the model that is saved.")
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise VisionkitError(f"The trainer's settings were refused: {error}") from error


def workers(config: Config) -> int:
    devices = process_count(config["trainer"]) // config["trainer"]["num_nodes"]
    return best_workers(config["trainer"]["accelerator"], devices) if config["workers"] is None else config["workers"]


def score_sets(
    trainer: Trainer,
    config: Config,
    engine: Engine,
    pipeline: Pipeline[Any],
    samples: Sequence[Sample],
    degrade: Any = None,
    on_result: Callable[[Any, Any], None] | None = None,
) -> dict[str, Scores]:
    """Run the validation loop over each of the sets that the samples belong to. `on_result` gets each sample with
    its result, in the process that computed it."""
    task = get_task(config["task"])
    module_type, data_type = task.module_type, task.data_module_type
    module, sets, scores = module_type(engine, pipeline, degrade=degrade), defaultdict(list), {}
    module.scores_in_float32 = config["command"] == "train"  # `evaluate` takes trainer.precision
    module.on_result = on_result
    for sample in samples:
        sets[sample.subset].append(sample)
    for name, own in sets.items():
        data = data_type([], own, pipeline, batch_size=config["batch_size"], workers=workers(config))
        trainer.validate(module, datamodule=data, verbose=False)
        assert module.scores
        scores[name] = module.scores
    return scores

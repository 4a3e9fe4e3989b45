"""Lightning's Trainer as `train` and `evaluate` both use it."""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar

from visionkit.config.keys import Config
from visionkit.config.targets import instantiate
from visionkit.data.index import Sample
from visionkit.errors import VisionkitError
from visionkit.reports.terminal import say
from visionkit.runtime.engines import Engine
from visionkit.runtime.pipeline import Pipeline
from visionkit.runtime.scorer import Scores
from visionkit.tasks import get_task
from visionkit.training.callbacks import KeepSigterm
from visionkit.training.checkpoints import SafeCheckpointIO
from visionkit.training.data import EvaluationData
from visionkit.training.hardware import TimmSyncBatchNorm, process_count, unusable_gpu, uses_cuda
from visionkit.workflows.ranks import cluster_environment, outside_ranks


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's advice, which concerns choices that are made here. Errors and Ctrl-C pass as themselves."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels, on_interrupt = [logger.level for logger in loggers], signal.getsignal(signal.SIGINT)
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning exits with 1, and ignores the next Ctrl-C
            signal.signal(signal.SIGINT, on_interrupt)
            raise error.__context__ from None
        raise
    except VisionkitError as error:
        if "DataLoader worker" in str(error):  # torch puts the worker's traceback before the message
            raise VisionkitError(str(error).rpartition("VisionkitError: ")[2].strip()) from error
        raise
    except MisconfigurationException as error:
        raise VisionkitError(f"Lightning refused the settings: {error}") from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def make_trainer(config: Config, callbacks: Sequence[Any] = (), folder: Path | None = None, **ours: Any) -> Trainer:
    """`callbacks` come before those under `trainer`, and `ours` replace its values. `folder` is the run's."""
    given = {key: value for key, value in config["trainer"].items() if key not in ours}
    arguments = {"enable_model_summary": False, "num_sanity_val_steps": 0, **instantiate(given, folder), **ours}
    arguments["callbacks"] = [KeepSigterm(), *callbacks, *arguments.get("callbacks", ())]
    arguments["plugins"] = [cluster_environment(), SafeCheckpointIO(), *arguments.get("plugins", ())]
    arguments.setdefault("enable_progress_bar", any(isinstance(own, ProgressBar) for own in arguments["callbacks"]))
    _follow_outside_ranks(arguments)
    if process_count(arguments) == 1:
        arguments["strategy"] = "auto"
    elif arguments["sync_batchnorm"]:
        if not uses_cuda(arguments["accelerator"]):
            raise VisionkitError("trainer.sync_batchnorm works on CUDA only.")
        arguments["plugins"].append(TimmSyncBatchNorm())
    if arguments["accelerator"] == "auto" and (cause := unusable_gpu()):
        say(f"warning: this machine has a GPU that torch cannot use, so the CPU does the work. {cause}")
        arguments["accelerator"] = "cpu"
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise VisionkitError(f"The trainer's settings were refused: {error}") from error


def _follow_outside_ranks(arguments: dict[str, Any]) -> None:
    """Under torchrun or srun, the devices and nodes follow from their ranks."""
    if (ranks := outside_ranks()).total == 1:
        return
    if arguments["devices"] in (1, "auto", -1):
        arguments["devices"] = ranks.per_node
    if arguments["num_nodes"] == 1:
        arguments["num_nodes"] = ranks.total // ranks.per_node
    if (asked := process_count(arguments)) != ranks.total:
        raise VisionkitError(f"{ranks.starter} started {ranks.total} ranks, but trainer.devices asks for {asked}.")


def score_sets(
    trainer: Trainer,
    config: Config,
    engine: Engine,
    pipeline: Pipeline[Any],
    samples: Sequence[Sample],
    degrade: Any = None,
    on_result: Callable[[Any, Any], None] | None = None,
) -> dict[str, Scores]:
    """The scores of each set that the samples belong to. `on_result` gets each sample with its result, in the process
    that computed it."""
    task = get_task(config["task"])
    module_type: Any = task.module_type  # a task's own has a default loss and optimizer
    module = module_type(engine, pipeline=pipeline, degrade=degrade)
    module.on_result = on_result
    data = EvaluationData(
        task.data_module_type.dataset_type(samples, pipeline), config["batch_size"], config["workers"]
    )
    trainer.validate(module, data, verbose=False)
    return {name: module.scores[name] for name in dict.fromkeys(x.subset for x in samples) if name in module.scores}

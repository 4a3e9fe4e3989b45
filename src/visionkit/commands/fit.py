"""One process's work in a training run: from the config to model.safetensors and its scores."""

import json
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch.loggers import TensorBoardLogger

from visionkit.commands.config import Config, instantiate
from visionkit.commands.datasets import announce, read_split_index
from visionkit.commands.evaluate import left_out_note
from visionkit.commands.load import load
from visionkit.commands.results import write_results
from visionkit.commands.runs import Run, create_run
from visionkit.commands.tasks import get_task
from visionkit.commands.trainer import make_trainer, quiet_lightning, score_sets, workers
from visionkit.data.index import Index
from visionkit.data.names import SPLITS
from visionkit.data.splits import recall, remember
from visionkit.errors import VisionkitError
from visionkit.media.files import write_json
from visionkit.reports.terminal import say
from visionkit.runtime.model_file import ModelCard
from visionkit.training.callbacks import BestModel, History, LastCheckpoint, ProgressBar, SafeCheckpointIO
from visionkit.training.clock import Clock
from visionkit.training.hardware import best_precision, process_count
from visionkit.training.optim import Recipe


@quiet_lightning()
def fit(config: Config, started: float, run: Run | None = None) -> Run:
    """Train, or go on from `run`'s checkpoint. Without a `run`, the folder is made once all is ready."""
    index = read_split_index(config)
    seen = remember(index)
    left_out = recall(index, seen) if index.split("train") else 0
    if left_out:
        index.notes.append(left_out_note(left_out))
    announce(index)
    if not index.split("train"):
        raise VisionkitError(f"{index.root} has no training images.")
    resuming = run is not None and (run.dir / "checkpoints" / "last.ckpt").exists()
    module, data = _modules(config, index)
    split = {"classes": getattr(module.pipeline, "names", []), **{s: [x.name for x in index.split(s)] for s in SPLITS}}
    if run and resuming and json.loads((run.dir / "split.json").read_bytes()) != split:
        raise VisionkitError(f"The images or classes in {index.root} are no longer those in {run.dir / 'split.json'}.")

    make_trainer(config, precision="32-true", logger=False, devices=1, num_nodes=1)  # refuse bad settings first
    run = run or create_run(config)
    final = "test" if index.split("test") else "val"
    closing = len(index.split("val")) + len(index.split(final))
    clock = Clock(module.recipe.schedule, config["seed"], config["minutes"], started, closing)
    history, checkpoint = History(run.dir / "history.csv", clock), run.dir / "checkpoints" / "last.ckpt"
    network = module.network
    card = ModelCard(config["task"], type(network).__name__, network.arguments, asdict(module.pipeline), seen)
    precision = config["trainer"]["precision"]
    nominal = config["nominal_batch_size"] or config["batch_size"]
    trainer = make_trainer(
        config,
        precision=best_precision(network, config["trainer"]["accelerator"]) if precision == "auto" else precision,
        accumulate_grad_batches=config["trainer"].get("accumulate_grad_batches")
        or max(round(nominal / config["batch_size"]), 1),
        logger=TensorBoardLogger(run.dir, "tensorboard", version="", default_hp_metric=False),
        callbacks=[clock, history, BestModel(run.dir, card), ProgressBar(clock, history), LastCheckpoint(checkpoint)],
        plugins=[SafeCheckpointIO()],
        default_root_dir=run.dir,
    )
    if trainer.is_global_zero:
        write_json(run.dir / "split.json", split)
    parameters = sum(parameter.numel() for parameter in network.parameters()) / 1e6
    device = f"{process_count(config['trainer'])} × {trainer.strategy.root_device.type}"
    say(f"{type(network).__name__}, {parameters:.1f} M parameters, on {device} in {trainer.precision} → {run.dir}")
    trainer.fit(module, datamodule=data, ckpt_path=checkpoint if resuming else None)

    trainer.strategy.barrier()
    trainer.callbacks, trainer.loggers = [], []  # type: ignore[attr-defined]
    model = load(run.dir / "model.safetensors", "cpu", network.cpu())
    sets = score_sets(trainer, config, model, index.split(final))
    if trainer.is_global_zero:
        write_results(run, final, sets, index.notes, left_out)
    return run


def _modules(config: Config, index: Index[Any]) -> tuple[Any, Any]:
    task = get_task(config["task"])
    torch.manual_seed(config["seed"])
    network, pipeline = task.build(index, instantiate(config["model"], _partial_=True), config["size"])

    options = dict(config["optimizer"])
    shared = {key: options.pop(key) for key in ("backbone_rate", "decay_all", "ema", "ema_ramp")}
    recipe = Recipe(
        schedule=instantiate(options.pop("schedule")), algorithm=instantiate(options, _partial_=True), **shared
    )

    options, degrade = dict(config["augmentation"]), None
    if probability := options.pop("scanner", 0):
        from visionkit.training.scanner import CheapScanner  # kornia is slow to import

        degrade = CheapScanner(probability=probability)
    augment = instantiate(options) if "_target_" in options else None

    module_type, data_type = task.training_types()
    module = module_type(network, pipeline, recipe, instantiate(config["loss"]), degrade)
    splits = index.split("train"), index.split("val")
    settings = config["batch_size"], workers(config), config["cache_mb"], config["seed"]
    return module, data_type(*splits, pipeline, augment, *settings)

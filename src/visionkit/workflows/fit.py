"""One process's work in a training run: from the config to model.safetensors and its scores."""

import json
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import torch
from lightning.pytorch.loggers import TensorBoardLogger
from timm.layers import convert_sync_batchnorm

from visionkit.config.compose import Config, instantiate
from visionkit.data.index import Index
from visionkit.data.names import SPLITS
from visionkit.data.splits import exclude_seen, record_seen
from visionkit.errors import VisionkitError
from visionkit.media.files import write_json
from visionkit.models import ModelFile
from visionkit.reports.terminal import say
from visionkit.runtime.machine import keep_freed_memory
from visionkit.runtime.model_file import ModelCard
from visionkit.tasks import get_task
from visionkit.training.callbacks import BestModel, History, KeepSigterm, LastCheckpoint, ProgressBar
from visionkit.training.clock import Clock
from visionkit.training.hardware import best_precision, process_count, uses_cuda
from visionkit.training.optim import Recipe
from visionkit.training.recompute import checkpoint_gradients
from visionkit.workflows.datasets import announce, read_split_index
from visionkit.workflows.evaluate import left_out_note
from visionkit.workflows.init import start_from
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run, create_run
from visionkit.workflows.trainer import make_trainer, quiet_lightning, score_sets, workers

LEAST_STEPS = 20  # of the optimizer in an epoch, below which gradients are accumulated over fewer batches


@quiet_lightning()
def fit(config: Config, started: float, run: Run | None = None) -> Run:
    """Train, or go on from `run`'s checkpoint. Without a `run`, the folder is made once all is ready."""
    keep_freed_memory()
    start = ModelFile.open(config["init"]) if config["init"] else None
    index = read_split_index(config, start.card.seen if start else None)
    seen = record_seen(index)
    seen["train"] += start.card.seen.get("train", ()) if start else ()
    left_out = exclude_seen(index, seen) if index.split("train") else 0
    if left_out:
        index.notes.append(left_out_note(left_out))
    announce(index)
    if not index.split("train"):
        raise VisionkitError(f"{index.root} has no training images.")
    resuming = run is not None and run.checkpoint.exists()
    told = len(index.notes)
    module, data = build_modules(config, index, start)
    say(*index.notes[told:])
    split = {"classes": getattr(module.pipeline, "names", []), **{s: [x.name for x in index.split(s)] for s in SPLITS}}
    if run and resuming and json.loads((run.dir / "split.json").read_bytes()) != split:
        raise VisionkitError(f"The images or classes in {index.root} are no longer those in {run.dir / 'split.json'}.")

    make_trainer(config, precision="32-true", logger=False, devices=1, num_nodes=1)  # refuse bad settings first
    run = run or create_run(config)
    final, network = "test" if index.split("test") else "val", module.network
    images = len(index.split("val")), len(index.split(final))
    clock = Clock(
        module.recipe.schedule, config["seed"], config["trainer"].get("max_steps"), config["minutes"], started, *images
    )
    history = History(run.dir / "history.csv", clock)
    card = ModelCard(config["task"], type(network).__name__, network.arguments, asdict(module.pipeline), seen)
    callbacks = [clock, history, BestModel(run.dir, card), ProgressBar(clock, history), LastCheckpoint(run.checkpoint)]
    trainer = make_trainer(
        config, callbacks, default_root_dir=run.dir, **_automatic(config, network, run, len(index.split("train")))
    )
    with run.locked() if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            write_json(run.dir / "split.json", split)
        parameters = sum(parameter.numel() for parameter in network.parameters()) / 1e6
        device = f"{process_count(config['trainer'])} × {trainer.strategy.root_device.type}"
        model = f"{type(network).__name__}, {parameters:.1f} M parameters, {module.pipeline.size} px"
        say(f"{model}, on {device} in {trainer.precision} → {run.dir}")
        trainer.fit(module, datamodule=data, ckpt_path=run.checkpoint if resuming else None)

        trainer.strategy.barrier()
        trainer.callbacks, trainer.loggers, trainer.limit_val_batches = [KeepSigterm()], [], 1.0  # type: ignore[attr-defined]
        best = ModelFile.open(run.dir)
        engine, pipeline = best.engine("torch", "float32", own=network.cpu()), best.pipeline()
        sets = score_sets(trainer, config, engine, pipeline, index.split(final))
        if trainer.is_global_zero:
            write_results(run, final, sets, [*index.notes, *pipeline.notes(final)], left_out)
    return run


def _automatic(config: Config, network: torch.nn.Module, run: Run, images: int) -> dict[str, Any]:
    """The Trainer's arguments that the config leaves to us."""
    given = config["trainer"]
    ours: dict[str, Any] = {}
    if given["precision"] == "auto":
        ours["precision"] = best_precision(network, given["accelerator"])
    if config["nominal_batch_size"] and "accumulate_grad_batches" not in given:
        batches = min(
            round(config["nominal_batch_size"] / config["batch_size"]), images // config["batch_size"] // LEAST_STEPS
        )
        ours["accumulate_grad_batches"] = max(batches, 1)
    if "logger" not in given:
        ours["logger"] = TensorBoardLogger(run.dir, "tensorboard", version="", default_hp_metric=False)
    return ours


def build_modules(config: Config, index: Index[Any], start: ModelFile | None = None) -> tuple[Any, Any]:
    """The Lightning module and data module that the config describes."""
    task = get_task(config["task"])
    torch.manual_seed(config["seed"])
    network, pipeline = task.module_type.build(index, instantiate(config["model"], _partial_=True), config["size"])
    pipeline = replace(pipeline, **config["pipeline"])
    pipeline.learn_from([sample.path for sample in index.split("train")])
    if start:
        index.notes.append(start_from(start, network, pipeline))
    if config["gradient_checkpointing"]:
        checkpoint_gradients(network)
    if config["trainer"]["sync_batchnorm"] and process_count(config["trainer"]) > 1:
        if not uses_cuda(config["trainer"]["accelerator"]):
            raise VisionkitError("trainer.sync_batchnorm works on CUDA only.")
        network = convert_sync_batchnorm(network)

    options = dict(config["optimizer"])
    if config["trainer"].get("gradient_clip_val"):
        options.pop("fused", None)  # under mixed precision, Lightning cannot clip for a fused optimizer
    shared = {
        key: options.pop(key) for key in ("backbone_rate", "frozen", "decay_all", "ema", "ema_ramp", "recalibrate")
    }
    recipe = Recipe(
        schedule=instantiate(options.pop("schedule")), algorithm=instantiate(options, _partial_=True), **shared
    )

    options, degrade = dict(config["augmentation"]), None
    if probability := options.pop("scanner", 0):
        from visionkit.training.scanner import CheapScanner  # kornia is slow to import

        degrade = CheapScanner(probability=probability)
    augment = instantiate(options) if "_target_" in options else None

    module_type, data_type = task.module_type, task.data_module_type
    module = module_type(network, pipeline, recipe, instantiate(config["loss"]), degrade)
    if config["compile"]:
        module.compile_network()
    splits = index.split("train"), index.split("val")
    settings = config["batch_size"], workers(config), config["cache_mb"], config["seed"]
    return module, data_type(*splits, pipeline, augment, *settings)

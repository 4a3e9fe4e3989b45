"""One process's work in a training run: from the config to model.safetensors and its scores."""

import json
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities.seed import isolate_rng

from visionkit.config.keys import Config
from visionkit.config.targets import instantiate
from visionkit.data.index import Index
from visionkit.data.saved_split import describe_split, restore_split
from visionkit.data.splits import exclude_seen, record_seen
from visionkit.errors import VisionkitError
from visionkit.media.files import existing, write_json
from visionkit.models import ModelFile
from visionkit.reports.terminal import say
from visionkit.runtime.machine import keep_freed_memory
from visionkit.tasks import get_task
from visionkit.training import callbacks as ours
from visionkit.training.checkpoints import read_checkpoint
from visionkit.training.hardware import best_precision
from visionkit.training.module import TaskModule
from visionkit.workflows.ablation import ablation_section
from visionkit.workflows.build import build_modules
from visionkit.workflows.datasets import announce, read_index, read_split_index
from visionkit.workflows.evaluate import left_out_note
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run
from visionkit.workflows.trainer import make_trainer, quiet_lightning, score_sets

LEAST_STEPS = 20  # of the optimizer in an epoch, below which gradients are accumulated over fewer batches
EARLY = 0.1  # of a run from fresh layers, whose models are not kept as the best


@quiet_lightning()
@keep_freed_memory()
@isolate_rng()
def fit(config: Config, run: Run, started: float) -> Run:
    """Train, or resume from the run's checkpoint. The folder changes only once all has been checked and loaded."""
    start = ModelFile.open(config["init"]) if config["init"] else None
    index = _split_data(config, run, start)
    left_out = exclude_seen(index, record_seen(index, start.card.seen if start else None))
    if left_out:
        index.notes.append(left_out_note(left_out))
    announce(index)
    told = len(index.notes)
    module, data = build_modules(config, index, start)
    say(*index.notes[told:])

    final = "test" if index.split("test") else "val"
    begin = LambdaCallback(
        on_fit_start=lambda trainer, _: _begin(config, run, index, module, trainer),
        on_save_checkpoint=lambda trainer, *_: _commit(config, run, trainer),
    )
    final_images = len(index.split(final)) * (1 + len(module.pipeline.ablations([])))
    callbacks = [ours.ResumeByEpoch(), begin, *_callbacks(config, run, started, len(index.split("val")), final_images)]
    automatic = _automatic(config, module, run, len(index.split("train")))
    data.trainer = trainer = make_trainer(config, callbacks, run.dir, default_root_dir=run.dir, **automatic)
    data.batch_per_rank()  # refuses a batch that the devices cannot share
    trainer.fit(module, data, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)

    _commit(config, run, trainer)
    trainer.strategy.barrier()
    trainer.callbacks, trainer.loggers, trainer.limit_val_batches = [ours.KeepSigterm()], [], 1.0  # type: ignore[attr-defined]
    best = ModelFile.open(run.dir)
    engine, pipeline = best.engine("torch", "float32", own=module.evaluated.cpu()), best.pipeline()
    sets = score_sets(trainer, config, engine, pipeline, index.split(final))
    sections = [
        ablation_section(name, get_task(config["task"]), sets, score_sets(trainer, config, engine, pipeline, samples))
        for name, samples in pipeline.ablations(index.split(final)).items()
    ]
    if trainer.is_global_zero:
        say(*(note for section in sections for note in section.notes[:1]))
        write_results(run, final, sets, [*index.notes, *pipeline.notes(final)], left_out, sections)
    return run


def _split_data(config: Config, run: Run, start: ModelFile | None) -> Index[Any]:
    """A run that resumes keeps its saved split."""
    if not run.checkpoint.exists():
        if (run.dir / "model.safetensors").exists():
            raise VisionkitError(
                f"{run.checkpoint} is gone, so the run cannot resume. To train on from its model, give init={run.dir}."
            )
        index = read_split_index(config, start.card.seen if start else None)
        index.problems.refuse_errors()
        if not index.split("train"):
            raise VisionkitError(f"{index.root} has no training images.")
        return index
    read_checkpoint(run.checkpoint)  # Lightning reads it only after the loggers have begun to write
    index, path = read_index(config), existing(run.dir / "split.json")
    index.problems.refuse_errors()
    saved = json.loads(path.read_bytes())
    seen = None if "fingerprints" in saved else ModelFile.open(run.dir).card.seen
    restore_split(index, saved, path, list(getattr(index, "classes", ())), seen, config["dataset"]["group"])
    return index


def _begin(config: Config, run: Run, index: Index[Any], module: TaskModule, trainer: Trainer) -> None:
    """Lightning calls this when the checkpoint, the optimizer and the ranks have all been accepted."""
    if trainer.is_global_zero and not run.checkpoint.exists():
        run.save_config(config)
        write_json(run.dir / "split.json", describe_split(index, getattr(module.pipeline, "names", ())))
    parameters = sum(parameter.numel() for parameter in module.network.parameters()) / 1e6
    say(
        f"{type(module.network).__name__}, {parameters:.1f} M parameters, {module.pipeline.size} px, on "
        f"{trainer.world_size} × {trainer.strategy.root_device.type} in {trainer.precision} → {run.dir}"
    )


def _commit(config: Config, run: Run, trainer: Trainer) -> None:
    """A resumed run stays as it was, scores and config, until it has something new to save."""
    if trainer.is_global_zero:
        run.save_config(config)
        (run.dir / "metrics.json").unlink(missing_ok=True)


def _callbacks(config: Config, run: Run, started: float, val_images: int, final_images: int) -> list[Any]:
    budget = ours.TimeBudget(config["minutes"], started, val_images, final_images) if config["minutes"] else None
    stopwatch = budget or ours.Stopwatch(started)
    history = ours.History(run.dir / "history.csv", stopwatch)
    return [
        *(stopwatch, ours.StopOnNonFinite(), history, ours.ProgressLines(history, budget)),
        *_instances(config, "callbacks", run),
        *(ours.ValidateLastStep(), ours.SaveProgress(run.dir, run.checkpoint, 0 if config["init"] else EARLY)),
    ]


def _instances(config: Config, group: str, run: Run) -> list[Any]:
    """The objects of a group that holds one under each name."""
    content, monitor = config.get(group) or {}, {"monitor": f"val/{get_task(config['task']).monitor}"}
    nodes = filter(None, [content] if "_target_" in content else content.values())
    return [instantiate(node | monitor if node.get("monitor") == "auto" else node, run.dir) for node in nodes]


def _automatic(config: Config, module: Any, run: Run, images: int) -> dict[str, Any]:
    """The Trainer's arguments that the config leaves to us."""
    given, chosen = config["trainer"], dict[str, Any]()
    if given["precision"] == "auto":
        chosen["precision"] = best_precision(module.network, given["accelerator"])
    if config["nominal_batch_size"] and "accumulate_grad_batches" not in given:
        wanted = round(config["nominal_batch_size"] / config["batch_size"])
        chosen["accumulate_grad_batches"] = max(min(wanted, images // config["batch_size"] // LEAST_STEPS), 1)
    if "logger" not in given:
        chosen["logger"] = _instances(config, "logger", run) or False
    return chosen

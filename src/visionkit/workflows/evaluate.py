"""`visionkit evaluate`: a model file's scores on labelled data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.data.names import SPLITS
from visionkit.data.splits import group_given, recall_splits
from visionkit.errors import VisionkitError, require_choice
from visionkit.models import ModelFile
from visionkit.training.hardware import uses_cuda
from visionkit.workflows.datasets import announce, read_index
from visionkit.workflows.launch import needs_workers, run_apart
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run, claim
from visionkit.workflows.trainer import make_trainer, quiet_lightning, score_sets


def evaluate(
    *overrides: str,
    weights: str | Path | None = None,
    dataset: str | Mapping[str, Any] | None = None,
    split: Literal["train", "val", "test"] | None = None,
    engine: str | None = None,
    precision: str | None = None,
    size: int | None = None,
    threshold: float | None = None,
    code: str | Path | Sequence[str | Path] | None = None,
    depth: Literal["none"] | None = None,
    scanner: float | None = None,
    keep_trained: bool | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    trainer: str | Mapping[str, Any] | None = None,
    output: str | Path | None = None,
) -> Run:
    """Score a model on a split: by default the test images that it was not trained on, or else the val images."""
    config = compose("evaluate", Arguments.parse(overrides, locals()))
    model = _open(config)
    config["task"] = model.card.task
    require(config, "dataset.root", "DIR")
    if config["split"]:
        require_choice("split", config["split"], SPLITS)
    if config["depth"]:
        require_choice("depth", config["depth"], ["none"])
        config["dataset"]["depth"] = False
    with claim(config) as run:
        if not needs_workers(config):
            return run_evaluation(config, run, model)
        run.save_config(config)
        return run_apart(run)


def _open(config: Config) -> ModelFile:
    return ModelFile.open(
        require(config, "weights", "FILE"), config["code"], size=config["size"], threshold=config["threshold"]
    )


@quiet_lightning()
def run_evaluation(config: Config, run: Run, model: ModelFile | None = None) -> Run:
    """The work of one process."""
    model = model or _open(config)
    pipeline, index = model.pipeline(), read_index(config)
    index.problems.refuse_errors()
    index.adapt(pipeline)
    rule, left_out = config["dataset"]["group"], 0
    if config["keep_trained"]:
        for sample in index.samples:
            sample.split = sample.split or "test"
        group_given(index, rule)
    else:
        left_out = recall_splits(index, model.card.seen, rule)
    split = config["split"] or ("test" if index.split("test") or not index.split("val") else "val")
    if split != "test":
        left_out = 0
    if left_out:
        index.notes.append(left_out_note(left_out))
    announce(index)
    if not index.split(split):
        others = [f"split={other}" for other in SPLITS if index.split(other)] + ["keep_trained=true"] * bool(left_out)
        raise VisionkitError(f"{index.location} has no {split} images to score. Try {' or '.join(others)}.")

    degrade = None
    if config["scanner"]:
        from visionkit.training.scanner import CheapScanner  # kornia is slow to import

        degrade = CheapScanner(config["scanner"])
        index.notes.append(f"The images were degraded like a cheap scanner's, at strength {config['scanner']}.")
    precision = config["trainer"]["precision"]
    trainer = make_trainer(
        config, precision="32-true" if precision == "auto" else precision, logger=False, enable_checkpointing=False
    )
    engine = model.engine(
        config["engine"], config["precision"], "cuda" if uses_cuda(config["trainer"]["accelerator"]) else "cpu"
    )
    sets = score_sets(trainer, config, engine, pipeline, index.split(split), degrade)
    if trainer.is_global_zero:
        run.save_config(config)
        write_results(run, split, sets, [*index.notes, *pipeline.notes(split)], left_out)
    return run


def left_out_note(count: int) -> str:
    return f"{count} images are left out of the test score: they, or others of their group, trained or chose the model."

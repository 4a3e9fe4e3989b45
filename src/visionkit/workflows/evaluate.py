"""`visionkit evaluate`: a model file's scores on labelled data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.data.index import Index, Sample
from visionkit.data.names import SPLITS
from visionkit.data.saved_split import select_split
from visionkit.data.sets import set_title
from visionkit.data.splits import Seen, exclude_seen_groups, group_given, recall_splits
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import existing
from visionkit.media.text import read_json
from visionkit.models import ModelFile
from visionkit.tasks import get_task
from visionkit.training.hardware import uses_cuda
from visionkit.workflows.datasets import announce, read_index
from visionkit.workflows.folders import claim
from visionkit.workflows.launch import needs_workers, run_apart
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run
from visionkit.workflows.trainer import make_trainer, quiet_lightning, score_sets


def evaluate(
    *overrides: str,
    weights: str | Path | None = None,
    dataset: str | Mapping[str, Any] | None = None,
    split: Literal["train", "val", "test"] | None = None,
    split_from: str | Path | None = None,
    name: str | None = None,
    save_predictions: bool | None = None,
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
    if config["split_from"]:
        _adopt_dataset(config)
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


def _adopt_dataset(config: Config) -> None:
    """Read the data as the run `split_from` did. Only its place may be given anew."""
    other = Run(existing(config["split_from"]).absolute())
    if not (other.dir / "split.json").exists():
        raise VisionkitError(f"split_from= takes the folder of a training run, but {other.dir} has no split.json.")
    if other.config["task"] != config["task"]:
        raise VisionkitError(f"{other.dir} is a {other.config['task']} run, but this is a {config['task']} model.")
    own = {key: config["dataset"][key] for key in ("root", "labels") if config["dataset"]["root"]}
    config["dataset"] = other.config["dataset"] | own | {"depth": config["dataset"]["depth"]}
    config["split_from"] = str(other.dir)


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
    split, left_out = _choose_images(config, index, model.card.seen)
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
    samples, device = index.split(split), "cuda" if uses_cuda(config["trainer"]["accelerator"]) else "cpu"
    engine = model.engine(config["engine"], config["precision"], device, images=len(samples))
    with _saving(config, run, samples, pipeline) as save:
        sets = score_sets(trainer, config, engine, pipeline, samples, degrade, on_result=save)
    if trainer.is_global_zero:
        run.save_config(config)
        write_results(run, split, sets, [*index.notes, *pipeline.notes(split)], left_out)
    return run


def _choose_images(config: Config, index: Index[Any], seen: Seen) -> tuple[str, int]:
    """Put the images to score into one split. Returns its name, and how many images the model's past keeps out."""
    rule, split, left_out = config["dataset"]["group"], config["split"], 0
    if config["split_from"]:
        source = Path(config["split_from"], "split.json")
        saved = read_json(source)
        split = split or ("test" if saved.get("test") else "val")
        select_split(index, saved, source, split, None if "fingerprints" in saved else _seen_by(source.parent), rule)
        if not config["keep_trained"]:  # val images may have chosen the model, as they chose the other run's
            left_out = exclude_seen_groups(index, seen if split == "test" else {"train": seen.get("train", ())}, rule)
        for sample in index.split("test"):
            sample.split = split
        return split, left_out

    unsplit = not any(sample.split for sample in index.samples)
    if config["keep_trained"]:
        for sample in index.samples:
            sample.split = sample.split or "test"
        group_given(index, rule)
    else:
        left_out = recall_splits(index, seen, rule)
    split = split or ("test" if index.split("test") or not index.split("val") else "val")
    # The model's own part of an unsplit folder is one set, as it was in training.
    own = unsplit and left_out and {sample.fingerprint.hex() for sample in index.split(split)} <= {*seen.get(split, ())}
    if not own and not any(sample.subset for sample in index.split(split)):
        get_task(config["task"]).name_sets(index, split)
        if any(sample.subset for sample in index.split(split)):
            group_given(index, rule)
    return split, left_out if split == "test" else 0


def _seen_by(folder: Path) -> Seen | None:
    return ModelFile.open(folder).card.seen if (folder / "model.safetensors").exists() else None


def _saving(config: Config, run: Run, samples: Sequence[Sample], pipeline: Any) -> AbstractContextManager[Any]:
    if not config["save_predictions"]:
        return nullcontext()
    sets = defaultdict(list)
    for sample in samples:
        sets[sample.subset].append(sample)
    titled = {set_title(own, config["dataset"]["root"]): own for own in sets.values()}
    return get_task(config["task"]).saving(run.dir, titled, pipeline)


def left_out_note(count: int) -> str:
    return f"{count} images are left out of the test score: they, or others of their group, trained or chose the model."

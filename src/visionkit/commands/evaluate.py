"""`visionkit evaluate`: a model file's scores on labelled data."""

from visionkit.commands.arguments import Arguments
from visionkit.commands.config import Config, compose, require
from visionkit.commands.datasets import announce, read_index
from visionkit.commands.launch import refuse_outside_ranks, run_apart
from visionkit.commands.load import Model
from visionkit.commands.results import write_results
from visionkit.commands.runs import Run, create_run, refuse_used
from visionkit.commands.tasks import get_task
from visionkit.commands.trainer import make_trainer, quiet_lightning, score_sets
from visionkit.data.names import SPLITS
from visionkit.data.splits import recall
from visionkit.errors import VisionkitError, require_choice
from visionkit.training.hardware import process_count, uses_cuda


def evaluate(*overrides: str) -> Run:
    """Score a model on a split: by default the test images that it was not trained on, or else the val images."""
    config = compose("evaluate", Arguments.parse(overrides))
    refuse_used(config["output"])
    model = _open(config)
    config["task"] = model.card.task
    require(config, "dataset.root", "DIR")
    if config["split"]:
        require_choice("split", config["split"], SPLITS)
    if config["depth"]:
        require_choice("depth", config["depth"], ["none"])
        config["dataset"]["depth"] = False
    refuse_outside_ranks(config)
    if process_count(config["trainer"]) > 1:
        return run_apart(create_run(config))
    return run_evaluation(config, model=model)


def _open(config: Config) -> Model:
    return Model.open(require(config, "weights", "FILE"), size=config["size"], threshold=config["threshold"])


@quiet_lightning()
def run_evaluation(config: Config, run: Run | None = None, model: Model | None = None) -> Run:
    """The work of one process. Without a `run`, the folder is made once there are scores."""
    model = model or _open(config)
    pipeline, index = model.pipeline(), read_index(config)
    index.problems.refuse_errors()
    get_task(config["task"]).adapt(index, pipeline)
    left_out = (
        0 if config["keep_trained"] else recall(index, model.card.seen, config["dataset"]["group"], list_twins=True)
    )
    for sample in index.samples if config["keep_trained"] else ():
        sample.split = sample.split or "test"
    split = config["split"] or ("test" if index.split("test") or not index.split("val") else "val")
    if split != "test":
        left_out = 0
    if left_out:
        index.notes.append(left_out_note(left_out))
    announce(index)
    if not index.split(split):
        others = [f"split={other}" for other in SPLITS if index.split(other)] + ["keep_trained=true"] * bool(left_out)
        raise VisionkitError(f"{index.root} has no {split} images to score. Try {' or '.join(others)}.")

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
    run = run or create_run(config)
    if trainer.is_global_zero:
        write_results(run, split, sets, [*index.notes, *pipeline.notes(split)], left_out)
    return run


def left_out_note(count: int) -> str:
    return f"{count} images are left out of the test score: they, or others of their group, trained or chose the model."

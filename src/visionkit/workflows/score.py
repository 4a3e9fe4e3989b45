"""`visionkit score`: the scores of predictions that are already in files, ours or another method's."""

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose, require
from visionkit.media.files import existing
from visionkit.tasks import TASKS, get_task
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run, create_run, refuse_used


def score(*overrides: str) -> Run:
    """Score a folder of saliency maps, or a file of COCO results, against their labels."""
    config = compose("score", Arguments.parse(overrides))
    refuse_used(config["output"])
    predictions, labels = (existing(require(config, key, "DIR|JSON")) for key in ("predictions", "labels"))
    config["task"] = next(task for task in TASKS if get_task(task).wrote(predictions))
    config["name"] = config["name"] or predictions.resolve().name
    split, sets = get_task(config["task"]).score_files(predictions, labels, config["split"])
    run = create_run(config)
    write_results(run, split, sets, [])
    return run

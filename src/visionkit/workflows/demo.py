"""`visionkit demo`: both tasks from start to end, on synthetic data and with no download."""

from pathlib import Path

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose
from visionkit.config.keys import Config
from visionkit.media.files import write_text
from visionkit.reports.terminal import say
from visionkit.tasks import get_task
from visionkit.workflows.folders import claim
from visionkit.workflows.predict import predict
from visionkit.workflows.runs import Run
from visionkit.workflows.train import train

NOTICE = "The demo's data is synthetic. Its scores show that training works, and say nothing about real images."


def demo(
    *overrides: str, minutes: float | None = None, seed: int | None = None, output: str | Path | None = None
) -> Run:
    """Generate data for each task, train its lite model from random weights, score it and draw its predictions."""
    config = compose("demo", Arguments.parse(overrides, locals()))
    with claim(config) as run:
        run.save_config(config)
        _train_both(run, config)
    return run


def _train_both(run: Run, config: Config) -> None:
    say(NOTICE)
    write_text(run.dir / "README.txt", f"{NOTICE}\n")
    closing = []
    for name, recipe in config["tasks"].items():
        task, data, output = get_task(name), run.dir / "data" / f"synthetic_{name}", run.dir / f"synthetic_{name}"
        say("", f"Synthetic {name}: generating {sum(config['images'].values())} images")
        sources = [f"{key}={path}" for key, path in task.generate(data, config["images"]).items()]
        minutes = config["minutes"] * recipe["share"]
        trained = train(
            *(
                f"experiments={task.default_experiment}",
                "pretrained=false",
                f"minutes={minutes}",
                f"seed={config['seed']}",
            ),
            *(f"dataset.root={data}", f"output={output}", *recipe["overrides"]),
        )
        predicted = predict(f"weights={trained.dir}", *sources, f"output={output / 'predictions'}")
        scores = ", ".join(f"{key} {trained.metrics[key]:.3f}" for key in task.table_metrics)
        closing += [
            f"Synthetic {name}: {scores}",
            f"  {trained.dir / 'report.html'}",
            f"  {predicted.dir / 'pictures'}",
        ]
    say("", *closing, NOTICE)

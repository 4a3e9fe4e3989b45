"""Which runs are one method, and what to call it."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from visionkit.config.compose import flatten
from visionkit.data.sets import set_key, set_title
from visionkit.workflows.comparison.scored import Scored, pool_folds, read_scored
from visionkit.workflows.results import data_root
from visionkit.workflows.runs import Run

# Settings that do not make another method.
_INCIDENTAL = (
    *("seed", "dataset.fold", "output", "jobs", "workers", "cache_mb", "launcher", "logger", "callbacks", "hydra"),
    *("published", "dataset.published", "code", "trainer.default_root_dir", "trainer.logger"),
)
# Nor do these in `evaluate` and `score`, where they choose the files and images, or only how fast it goes.
_OF_SCORING = (
    *("weights", "predictions", "labels", "group", "split", "split_from", "keep_trained", "save_predictions"),
    *(f"dataset.{key}" for key in ("root", "labels", "group", "shares", "seed", "folds", "train_sets", "test_sets")),
    *("batch_size", "trainer"),
)
_NAMING = ("name", "experiments", "row")
_GENERIC = {"maps", "predictions", "preds", "results", "detections", "model", "checkpoints", "last"}


@dataclass(eq=False)
class Method:
    """The scores of runs that differ in their seed, fold or test set alone. `shown` tells it from the others."""

    settings: dict[str, str]
    scored: list[Scored] = field(default_factory=list)
    shown: dict[str, str] = field(default_factory=dict)
    label: str = ""

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(part.run for own in self.scored for part in own.parts))


def find_methods(runs: Sequence[Run]) -> list[Method]:
    """The methods of finished runs of one task, in order of appearance."""
    found: dict[str, Method] = {}
    for run in runs:
        config = run.config
        scored = read_scored(run, config)
        settings = _settings(config, scored)
        method = found.setdefault(json.dumps(settings, sort_keys=True), Method(settings))
        method.scored += [own for own in scored if not any(map(own.repeats, method.scored))]
    for method in found.values():
        method.scored = pool_folds(method.scored)
    methods = _join_namesakes(list(found.values()))
    _label(methods)
    return methods


def _settings(config: Mapping[str, Any], scored: Sequence[Scored]) -> dict[str, str]:
    """All that makes the run's method. Files of predictions and of weights are seeds only if they were named alike."""
    command, flat = config["command"], flatten(config)
    passed_over = tuple(f"{key}." for key in (_INCIDENTAL if command == "train" else _INCIDENTAL + _OF_SCORING))
    kept = {key: value for key, value in flat.items() if not f"{key}.".startswith(passed_over)}
    if command != "train":
        kept |= {"name": config.get("name"), "trainer.precision": flat.get("trainer.precision")}
        source = Path(config["predictions" if command == "score" else "weights"])
        if not scored[0].arrays and kept["name"] == source.name:  # an older run filled in its own name
            kept["name"] = None
        if not kept["name"]:
            kept["source"] = _without_sets(source, {set_key(own.title) for own in scored})
    return {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in kept.items() if value is not None
    }


def _without_sets(source: Path, sets: set[str]) -> str:
    """BBSNet/NLPR and BBSNet/SIP are one method, and so are a run's folder and its model file."""
    names = [*source.parts[:-1], source.stem if source.suffix in (".json", ".safetensors") else source.name]
    while len(names) > 1 and names[-1].lower() in _GENERIC:
        names.pop()
    tail = [name for name in names[-2:] if set_key(name) not in sets] or names[-2:]
    return Path(*names[:-2], *tail).as_posix()


def _join_namesakes(methods: list[Method]) -> list[Method]:
    """A training run and the evaluations that bear its name share a row, if they scored different images."""
    kept: list[Method] = []
    for method in methods:
        name = method.settings.get("name")
        namesakes = [own for own in methods if name and own.settings.get("name") == name]
        commands = [own.settings["command"] for own in namesakes]
        first = namesakes[0] if namesakes else method
        apart = (
            not any(own.same_images(other) for own in method.scored for other in first.scored) if namesakes else False
        )
        if first is not method and len(set(commands)) == len(commands) and apart:
            first.scored += method.scored
        else:
            kept.append(method)
    return kept


def _label(methods: Sequence[Method]) -> None:
    sources = _short_paths({method.settings["source"] for method in methods if "source" in method.settings})
    trained = [method for method in methods if method.settings["command"] == "train"]
    varied_names = [
        key for key in (*_NAMING, "dataset.root") if len({method.settings.get(key) for method in trained}) > 1
    ]
    families = defaultdict(list)
    for method in methods:
        settings = method.settings
        method.shown = {key: settings[key] for key in varied_names if key in settings}
        if "name" in settings or "source" in settings:
            words = [settings.get("name") or sources[settings["source"]]]
        elif "experiments" in varied_names or len(trained) < len(methods) or len(methods) == 1:
            words = [settings.get("experiments", "ours")]
        else:
            words = []
        if "row" in method.shown:
            words.append(settings["row"])
        if method.scored[0].config.get("scanner"):  # its images were degraded, whatever it is called
            words.append(f"scanner={settings['scanner']}")
            method.shown["scanner"] = settings["scanner"]
        if "dataset.root" in method.shown and "name" not in settings:
            words.append(f"trained on {set_title([], data_root(method.scored[0].config))}")
        families[tuple(words)].append(method)
    for start, family in families.items():
        keys = _telling_keys([method.settings for method in family])
        for method in family:
            own = {key: method.settings[key] for key in keys if key in method.settings}
            method.shown |= own
            label = ", ".join([*start, *(f"{key}={text}" for key, text in own.items())])
            method.label = label or method.settings.get("experiments", "ours")
    uses = Counter(method.label for method in methods)
    for position, method in enumerate(methods, 1):
        if uses[method.label] > 1:
            method.label += f" #{position}"


def _telling_keys(family: Sequence[Mapping[str, str]]) -> list[str]:
    """The settings whose values vary, and as few of those that some methods lack as tell all of them apart."""
    every = list(dict.fromkeys(key for settings in family for key in settings))

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(settings.get(key) for key in keys) for settings in family})

    if len({settings["command"] for settings in family}) == len(family) > 1:
        return ["command"]
    keys = [key for key in every if len({settings[key] for settings in family if key in settings}) > 1]
    keys = [key for key in keys if key != "model.pretrained" or "pretrained" not in keys]
    for key in every:
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return keys


def _short_paths(paths: set[str]) -> dict[str, str]:
    """The shortest end of each path that no other has."""
    short = {}
    for path in paths:
        names = path.split("/")
        ends = ("/".join(names[-length:]) for length in range(1, len(names) + 1))
        short[path] = next((end for end in ends if not any(f"/{x}".endswith(f"/{end}") for x in paths - {path})), path)
    return short

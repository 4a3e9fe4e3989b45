"""`init=FILE`: starting a run from a trained model."""

import inspect
import json
from collections import Counter
from collections.abc import Collection
from typing import Any

from visionkit.config.keys import Config
from visionkit.config.targets import locate
from visionkit.errors import FileError
from visionkit.models import ModelFile
from visionkit.tasks import get_task

_OURS = "visionkit."  # a user's class may have the name of one of ours


def adopt_architecture(config: Config, typed: Collection[str], named: bool) -> None:
    """Make the config's network that of its `init` file, except in the keys that the user `typed`.

    An experiment that the user `named` keeps its size, and its settings that have no weights, such as activations.
    """
    model = ModelFile.open(config["init"])
    if model.card.task != config["task"]:
        raise FileError(model.path, f"is a {model.card.task} model, but this is a {config['task']} run")
    if "_target_" in str(model.card.arguments) or "." in model.card.network:
        model.code = config.get("code") or [x for x in _modules_named_in(config["model"]) if not x.startswith(_OURS)]
        model.network()  # refuses classes that the user has not named
        if "model._target_" not in typed and "." in model.card.network and not named:
            config["model"] = {"_target_": model.card.network, **model.card.arguments}
    kept = get_task(config["task"]).weightless if named else ()
    arguments = dict(model.card.arguments)
    if config["model"]["_target_"].endswith(f".{model.card.network}"):  # what an older file lacks had its default
        parameters = inspect.signature(locate(config["model"]["_target_"])).parameters.values()
        defaults = {own.name: own.default for own in parameters if own.default is not own.empty}
        arguments = json.loads(json.dumps(defaults | {"pretrained": config["pretrained"]}, default=repr)) | arguments
    for key, value in arguments.items():
        if (
            key in config["model"]
            and key not in kept
            and not any(f"{own}.".startswith(f"model.{key}.") for own in typed)
        ):
            config["model"][key] = value
    if "size" not in typed and not (named and config["size"]):
        config["size"] = model.card.pipeline["size"]
    if "pretrained" in config["model"] and config["model"].get("backbone") == model.card.arguments.get("backbone"):
        config["pretrained"] = config["model"]["pretrained"] = False  # the file has the backbone's weights


def _modules_named_in(node: Any) -> set[str]:
    if not isinstance(node, dict):
        return set()
    own = {node["_target_"].rpartition(".")[0]} if "_target_" in node else set()
    return own.union(*map(_modules_named_in, node.values()))


def start_from(model: ModelFile, module: Any) -> str:
    """Load the model's weights into the module. Returns a sentence on what was loaded and what starts fresh."""
    fresh, network = module.start_from(model.tensors(), model.pipeline()), module.network
    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    fraction = 1 - sum(sizes.get(name, 0) for name in fresh) / sum(sizes.values())
    if fraction < 0.25:
        raise FileError(model.path, f"fits only {fraction:.0%} of this network. Leave its widths and backbone to it")
    tensors, arguments = network.state_dict(), module.arguments
    parts = Counter(name.partition(".")[0] for name in fresh if name in tensors)
    news = [f"{count} tensors of {part}" for part, count in parts.items()] + [x for x in fresh if x not in tensors]
    changes = [
        f" {key} is now {arguments[key]}, not {model.card.arguments[key]}."
        for key in get_task(model.card.task).weightless
        if key in arguments and model.card.arguments.get(key, arguments[key]) != arguments[key]
    ]
    loaded = f"Loaded {len(tensors) - parts.total()} of {len(tensors)} tensors from {model.path}."
    return f"{loaded} Starting fresh: {', '.join(news) or 'nothing'}.{''.join(changes)}"

"""`init=FILE`: starting a run from a trained model."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from visionkit.blocks import Backbone
from visionkit.config.compose import Config
from visionkit.errors import FileError
from visionkit.models import ModelFile
from visionkit.runtime.network import Network
from visionkit.runtime.pipeline import Pipeline
from visionkit.tasks import get_task


def adopt_architecture(config: Config, typed: Collection[str], named: bool) -> None:
    """Make the config's network that of its `init` file, except in the keys that the user `typed`.

    An experiment that the user `named` keeps its size, and its settings that have no weights, such as activations.
    """
    model = ModelFile.open(config["init"])
    if model.card.task != config["task"]:
        raise FileError(model.path, f"is a {model.card.task} model, but this is a {config['task']} run")
    kept = get_task(config["task"]).weightless if named else ()
    for key, value in model.card.arguments.items():
        if key in config["model"] and key not in kept and f"model.{key}" not in typed:
            config["model"][key] = value
    if "size" not in typed and not (named and config["size"]):
        config["size"] = model.card.pipeline["size"]
    if config["model"].get("backbone") == model.card.arguments.get("backbone"):
        config["pretrained"] = config["model"]["pretrained"] = False  # the file has the backbone's weights


def start_from(model: ModelFile, network: Network, pipeline: Pipeline[Any]) -> str:
    """Load the model's weights into the network. Returns a sentence on what was loaded and what starts fresh."""
    fresh = get_task(model.card.task).module_type.start_from(network, pipeline, model.tensors(), model.pipeline())
    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    share = 1 - sum(sizes.get(name, 0) for name in fresh) / sum(sizes.values())
    if share < 0.25:
        raise FileError(model.path, f"fits only {share:.0%} of this network. Leave its widths and backbone to the file")
    for module in network.modules():
        if isinstance(module, Backbone) and module.name == model.card.arguments.get("backbone"):
            module.pretrained = True
    tensors, theirs = network.state_dict(), model.tensors()
    network.inherited = {name for name in sizes if name in theirs and tensors[name].equal(theirs[name].float())}
    parts = Counter(name.partition(".")[0] for name in fresh if name in tensors)
    news = [f"{count} tensors of {part}" for part, count in parts.items()] + [x for x in fresh if x not in tensors]
    changes = [
        f" {key} is now {network.arguments[key]}, not {model.card.arguments.get(key)}."
        for key in get_task(model.card.task).weightless
        if network.arguments.get(key) != model.card.arguments.get(key)
    ]
    loaded = f"Loaded {len(tensors) - parts.total()} of {len(tensors)} tensors from {model.path}."
    return f"{loaded} Starting fresh: {', '.join(news) or 'nothing'}.{''.join(changes)}"

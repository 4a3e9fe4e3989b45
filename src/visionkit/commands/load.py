"""`visionkit.load`: a model file, ready to predict."""

import copy
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from visionkit.commands.tasks import get_task
from visionkit.errors import FileError
from visionkit.runtime.model_file import locate_model, read_card
from visionkit.runtime.network import Network
from visionkit.runtime.predictor import Predictor


def load(weights: str | Path, device: str = "auto", network: Network | None = None) -> Predictor[Any]:
    """Open a model.safetensors, or the run folder that holds one. This runs no code from it and downloads nothing.

    A model that was trained with a network class of your own needs an instance of that as `network`.
    """
    path = locate_model(weights)
    card = read_card(path)
    network_type, pipeline_type = get_task(card.task).prediction_types()
    if network is None and card.network != network_type.__name__:
        raise FileError(path, f"holds a {card.network}, which is not ours. Use visionkit.load(file, network=…)")
    try:
        network = network_type(**card.arguments, pretrained=False) if network is None else copy.deepcopy(network)
        network.load_state_dict(load_file(path))
        pipeline = pipeline_type(**card.pipeline)
    except (TypeError, ValueError, RuntimeError) as error:
        raise FileError(path, f"does not fit the network: {' '.join(str(error).split())[:200]}") from error
    return Predictor(network, pipeline, device, card.seen)

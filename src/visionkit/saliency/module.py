"""The saliency task's Lightning module."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from visionkit.media.pixels import as_array
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.evaluation.scoring import SaliencyScorer
from visionkit.saliency.network.lfss import LFSS
from visionkit.saliency.network.loss import saliency_loss
from visionkit.saliency.prediction.pipeline import SaliencyPipeline
from visionkit.training.module import TaskModule
from visionkit.training.muon import Muon

LITE_LOSS = partial(saliency_loss, bce=0.1)
LITE_OPTIMIZER = partial(Muon, lr=0.008)


class SaliencyModule(TaskModule):
    """Trains a saliency network. It logs `val/s_measure`, `val/mae` and the other measures.

    The network gets depth if the data has some and its `forward` takes a second argument. The defaults are those of
    `experiments=lfss_lite`, and the arguments those of `TaskModule`.
    """

    task, network_type, pipeline_type = "saliency", LFSS, SaliencyPipeline
    monitor, headline = "s_measure", ("s_measure", "max_f", "mae")

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor | Mapping[str, Tensor]] = LITE_LOSS,
        optimizer: Callable[..., Optimizer] = LITE_OPTIMIZER,
        *,
        backbone_lr_factor: float = 0.02,
        frozen: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(network, loss, optimizer, backbone_lr_factor=backbone_lr_factor, frozen=frozen, **options)

    def new_scorer(self) -> SaliencyScorer:
        return SaliencyScorer()

    def pipeline_for(self, data: Any, training: bool) -> SaliencyPipeline:
        inputs = inspect.signature(self.network.forward).parameters.values()
        takes_depth = len(inputs) > 1 or any(own.kind is own.VAR_POSITIONAL for own in inputs)
        if isinstance(self.network, LFSS):
            takes_depth = self.network.depth is not None
        return replace(data.pipeline, depth=data.index.has_depth and takes_depth)

    def pipeline_for_inputs(self, inputs: Sequence[Tensor]) -> SaliencyPipeline:
        return SaliencyPipeline(max(inputs[0].shape[2:]), depth=len(inputs) > 1)

    def samples_of(self, targets: Any, size_wh: tuple[int, int]) -> list[SaliencySample]:
        return [_InMemory(Path(), "", salient=as_array(mask) > 0.5) for mask in targets]


@dataclass
class _InMemory(SaliencySample):
    salient: Any = None

    def mask(self) -> np.ndarray:
        return self.salient

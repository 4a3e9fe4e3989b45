"""The base Lightning module. Its validation loop is the only evaluation loop."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from visionkit.runtime.engines import Engine
from visionkit.runtime.network import Network
from visionkit.runtime.pipeline import Pipeline, to_inputs
from visionkit.runtime.scorer import Scorer, Scores
from visionkit.training.data import Batch
from visionkit.training.depthwise import speed_up_depthwise
from visionkit.training.optim import Recipe, WeightAverage, recalibrate


class TaskModule(LightningModule, ABC):
    """Trains `network` by `recipe`, or without one only evaluates it or an engine. `scores` holds the last evaluation,
    and in training `pipeline` holds the settings that suit it best.

    `criterion` returns the named terms of the loss per image. `degrade` changes a batch of images on the device, given
    a seed for each: in training if there is a recipe, and otherwise in evaluation.
    """

    monitor: str  # the metric that chooses the best model, and is highest for it
    headline: tuple[str, ...]  # the metrics that are shown while training
    sums_images = False  # whether a step's gradient is the sum over its images, and not their mean
    scores_in_float32 = True  # like `predict`, whatever the trainer's precision

    def __init__(
        self,
        network: Network | Engine,
        pipeline: Pipeline[Any],
        recipe: Recipe | None = None,
        criterion: Callable[..., dict[str, Tensor]] | None = None,
        degrade: Callable[[Tensor, Sequence[int]], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.pipeline, self.recipe, self.criterion, self.degrade = pipeline, recipe, criterion, degrade
        if recipe:
            recipe.freeze(network)
            speed_up_depthwise(network)
        self.average = WeightAverage(network, recipe.ema, recipe.ema_ramp) if recipe and recipe.ema else None
        self.scores: Scores | None = None
        self._recent: deque[list[Tensor]] = deque(maxlen=recipe.recalibrate if recipe else 0)
        norms = () if getattr(network, "inherited", ()) else network.modules()  # trained statistics are worth keeping
        self._momenta = {m: m.momentum for m in norms if isinstance(m, _BatchNorm) and m.momentum}

    on_result: Callable[[Any, Any], None] | None = None
    build: Any
    start_from: Any

    @abstractmethod
    def new_scorer(self) -> Scorer: ...

    @property
    def evaluated(self) -> Network:
        """The network that is validated and saved."""
        return cast(Network, self.average.network if self.average else self.network)

    def compile_network(self) -> None:
        self.network.compile()
        self._momenta = {}  # each new momentum would compile the network again

    def configure_optimizers(self) -> torch.optim.Optimizer:
        assert self.recipe
        return self.recipe.optimizer(self.network)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, list):
            return [self.transfer_batch_to_device(part, device, dataloader_idx) for part in batch]
        inputs, training = to_inputs(batch.inputs, device), self.trainer.training
        if self.degrade and (training or not self.recipe):
            inputs[0] = self.degrade(inputs[0], batch.seeds)
        return Batch(inputs, move_data_to_device(batch.targets, device) if training else batch.targets, batch.seeds)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Running statistics start as a plain mean. At YOLOv7's momentum, their initial values would otherwise linger
        # for 200 batches, and spoil every validation of a short run.
        batches = self.current_epoch * self.trainer.num_training_batches + batch_idx + 1
        for norm, momentum in self._momenta.items():
            if norm.momentum != (wanted := max(momentum, 1 / batches)):
                norm.momentum = wanted

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        assert self.criterion
        self._recent.append(batch.inputs)
        terms = self.criterion(self.network(*batch.inputs), batch.targets)
        loss = torch.stack(list(terms.values())).sum()
        # Lightning divides by the accumulated batches and DDP by the ranks. A sum undoes both.
        images = len(batch.seeds) * self.trainer.accumulate_grad_batches * self.trainer.world_size
        logged = {name: term.detach() for name, term in {"loss": loss, **terms}.items()}
        return {"loss": loss * images if self.sums_images else loss, "terms": logged}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average:
            self.average.update(self.network, self.global_step)

    def on_train_epoch_start(self) -> None:
        self._recent.clear()

    def on_validation_start(self) -> None:
        if self._recent:
            recalibrate(self.evaluated, self._recent)
        self._scorer = self.new_scorer()

    def validation_step(self, batches: list[Batch], batch_idx: int) -> None:
        for batch in batches:
            with torch.autocast(self.device.type, enabled=False) if self.scores_in_float32 else nullcontext():
                outputs = self.evaluated.infer(*batch.inputs)
            with torch.autocast(self.device.type, enabled=False):
                for sample, output in zip(batch.targets, outputs, strict=True):
                    if sample:
                        result = self.pipeline.finish(output, sample.header.size_wh)
                        self._scorer.add(sample, result)
                        if self.on_result:
                            self.on_result(sample, result)

    def on_validation_epoch_end(self) -> None:
        if self.recipe:
            self.pipeline = replace(self.pipeline, **self._scorer.tune(self.pipeline))
        self.scores = self._scorer.finish()

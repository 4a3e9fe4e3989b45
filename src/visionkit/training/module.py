"""The base Lightning module. Its validation loop is the only evaluation loop."""

import json
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import ModelPruning
from timm.layers import BatchNormAct2d, SyncBatchNormAct
from torch import Tensor, nn
from torch.optim import Optimizer

from visionkit.blocks import Backbone
from visionkit.blocks.plain import UNKNOWN
from visionkit.data.splits import record_seen
from visionkit.errors import VisionkitError
from visionkit.runtime.engines import Engine
from visionkit.runtime.model_file import ModelCard, write_model
from visionkit.runtime.network import infer
from visionkit.runtime.pipeline import Result
from visionkit.runtime.scorer import Scorer, Scores, gather
from visionkit.runtime.torch_engine import without_tf32
from visionkit.training.averaging import WeightAverage, batch_norms, recalibrate
from visionkit.training.checkpoints import describe, read_arguments, upgrade_checkpoint
from visionkit.training.data import TaskDataModule
from visionkit.training.datasets import stack_channels_last
from visionkit.training.depthwise import speed_up_depthwise
from visionkit.training.optim import make_optimizer, scheduler_config, steps_per_epoch
from visionkit.training.recompute import recomputing
from visionkit.training.schedulers import Cosine, ProgressLR

LITE_SCHEDULER = partial(Cosine, final=0.02, warmup_fraction=0.05)


class TaskModule(LightningModule, ABC):
    """Trains and scores a network under any `Trainer`. It logs `train/loss` and its terms, `val/…` and `test/…`.

    Args:
        network: Any `nn.Module`.
        loss: Takes the network's output and the targets, and returns a tensor or a mapping of named terms. The
            parameters of an `nn.Module` are trained.
        optimizer: A torch optimizer, as a class or a `partial`.
        scheduler: A torch learning-rate scheduler, likewise, or None.
        lr: Replaces the optimizer's learning rate.
        backbone_lr_factor: The fraction of the learning rate that pretrained weights get.
        frozen: So many of a pretrained backbone's first stages are not trained.
        decay_all: Whether weight decay also acts on biases, norms and learned vectors.
        ema: The final decay of the weight average that is validated and saved, or 0 for none.
        ema_ramp: The decay after n steps is ema · (1 − e^(−n/ema_ramp)).
        recalibrate: Before each validation, batch norm's statistics are measured afresh on so many batches.
        degrade: Changes a batch of images on the device, given a seed for each, as `CheapScanner` does.
        gradient_checkpointing: Computes activations again in the backward pass, which saves memory.
        compile: Whether the network trains under `torch.compile`.
        pipeline: The task's `Pipeline`. By default the data module's.
    """

    task: str
    network_type: type[nn.Module]
    pipeline_type: type[Any]
    monitor: str  # the metric that chooses the best model, and is highest for it
    headline: tuple[str, ...]  # the metrics that are shown while training
    sums_images = False  # whether a step's gradient is the sum over its images, and not their mean

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor | Mapping[str, Tensor]],
        optimizer: Callable[..., Optimizer],
        scheduler: Callable[..., Any] | None = LITE_SCHEDULER,
        lr: float | None = None,
        backbone_lr_factor: float = 1.0,
        frozen: int = 0,
        decay_all: bool = False,
        ema: float = 0.99,
        ema_ramp: float = 50.0,
        recalibrate: int = 0,
        degrade: Callable[[Tensor, Sequence[int]], Tensor] | None = None,
        gradient_checkpointing: bool = False,
        compile: bool = False,
        pipeline: Any = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["network", "loss", "optimizer", "scheduler", "degrade", "pipeline"])
        parts = {"loss": loss, "optimizer": optimizer, "scheduler": scheduler}
        self.save_hyperparameters({name: describe(part) for name, part in parts.items()})
        self.network, self.loss, self.pipeline, self.degrade = network, loss, pipeline, degrade
        self._optimizer, self._scheduler, self._seed = optimizer, scheduler, torch.initial_seed()
        self.arguments: Mapping[str, Any] | None = None  # those that built a plain network, if they are known
        self.seen: dict[str, list[str]] = {}
        self.scores: dict[str, Scores] = {}  # the last evaluation's, by set. A lone set is named ""
        self.on_result: Callable[[Any, Any], None] | None = None
        self.pretrained: set[str] = set()
        self.average: WeightAverage | None = None
        self._recent: deque[list[Tensor]] = deque(maxlen=recalibrate)
        self._data: TaskDataModule[Any] | None = None
        self._card: ModelCard | None = None
        self._keeps_statistics = compile  # each new momentum would compile the network again
        if not isinstance(network, Engine):
            network.to(memory_format=torch.channels_last)
            speed_up_depthwise(network)
            self.average = WeightAverage(network, ema, ema_ramp) if ema else None
            backbones = [module for module in network.modules() if isinstance(module, Backbone)]
            own = {parameter for backbone in backbones for parameter in backbone.pretrained_parameters()}
            self.mark_pretrained([name for name, parameter in network.named_parameters() if parameter in own])
        if pipeline is None and isinstance(card := getattr(network, "card", None), ModelCard):  # from `load_network`
            self._use_card(card)
        if compile:
            network.compile()

    # What each task adds

    @abstractmethod
    def new_scorer(self) -> Scorer: ...

    @abstractmethod
    def pipeline_for(self, data: TaskDataModule[Any], training: bool) -> Any:
        """The data's pipeline with what the network decides. For `training`, the network may adapt to the data."""

    @abstractmethod
    def pipeline_for_inputs(self, inputs: Sequence[Tensor]) -> Any:
        """The pipeline of a network that is given batches like this one, from a dataset that is not ours."""

    @abstractmethod
    def samples_of(self, targets: Any, size_wh: tuple[int, int]) -> list[Any]:
        """The targets of a batch in the form of a training batch, as samples to score."""

    def pipeline_at(self, size_wh: tuple[int, int]) -> Any:
        """The pipeline that gives results in the pixels of an input of this size."""
        return self.pipeline

    def fit_weights(self, weights: Mapping[str, Tensor], old: Any) -> tuple[Mapping[str, Tensor], list[str]]:
        """The weights of a model with the pipeline `old`, laid out for this one, and what they cannot cover."""
        return weights, []

    # The network and its data

    @property
    def evaluated(self) -> nn.Module:
        """The network that is validated and saved: the weight average, if there is one."""
        if self.average is None:
            return self.network
        self.average.follow(self.network)
        return self.average.network

    def forward(self, *inputs: Tensor) -> Any:
        """The network's raw output for (B, C, H, W) inputs in 0..1."""
        return (self.network if self.training else self.evaluated)(*inputs)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, TaskDataModule) and stage == "fit":
            self.train_on(data)
        elif isinstance(data, TaskDataModule):
            data.pipeline = self.pipeline = self.pipeline or self.pipeline_for(data, training=False)
            data.index.adapt(self.pipeline)
        self._fused_norms = _fused_norms(self)
        if any(isinstance(own, ModelPruning) for own in self.trainer.callbacks):  # type: ignore[attr-defined]
            self.to(memory_format=torch.contiguous_format)  # torch cannot prune channels-last weights
            self.average, self.hparams["ema"] = None, 0  # an average would fill the zeros in again

    def train_on(self, data: TaskDataModule[Any]) -> None:
        """Take the classes, the input size and the images' fingerprints from the data. `Trainer.fit` does this."""
        if data is not self._data:
            old, old_seen = self.pipeline, self.seen
            self._data, self._card, self.seen = data, None, record_seen(data.index, old_seen)
            data.pipeline = self.pipeline = self.pipeline_for(data, training=True)
            self.pipeline.learn_from([sample.path for sample in data.index.split("train")])
            if old:
                self.pipeline.inherit(old, old_seen)

    def mark_pretrained(self, names: Collection[str]) -> None:
        """Give these parameters the lower learning rate, and freeze the first stages of backbones that have some."""
        self.pretrained.update(names)
        for path, module in self.network.named_modules():
            if isinstance(module, Backbone) and any(name.startswith(path) for name in self.pretrained):
                module.pretrained = True
                module.freeze(self.hparams["frozen"])

    def start_from(self, weights: Mapping[str, Tensor], old: Any) -> list[str]:
        """Load what fits of a trained model, whose pipeline was `old`. Returns what starts fresh."""
        fitted, fresh = self.fit_weights(weights, old)
        own = self.network.state_dict()
        fitting = {name: value for name, value in fitted.items() if name in own and own[name].shape == value.shape}
        fresh = self.network.load_state_dict(fitting, strict=False).missing_keys + fresh
        unchanged = (name for name in fitting.keys() & weights.keys() if own[name].equal(weights[name].float()))
        self.mark_pretrained(dict(self.network.named_parameters()).keys() & unchanged)
        self._keeps_statistics = True
        return fresh

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Tensor) or isinstance(batch[0], Tensor):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        *inputs, samples = batch  # which hold no tensor, and would be copied for nothing
        return *super().transfer_batch_to_device(inputs, device, dataloader_idx), samples

    # Training

    def configure_optimizers(self) -> Any:
        parameters = dict(self.network.named_parameters())
        if isinstance(self.loss, nn.Module):
            parameters |= dict(self.loss.named_parameters("loss"))
        lr = {} if self.hparams["lr"] is None else {"lr": self.hparams["lr"]}
        settings = self.pretrained, self.hparams["backbone_lr_factor"], self.hparams["decay_all"]
        optimizer = make_optimizer(lambda groups: self._optimizer(groups, **lr), parameters, *settings)
        if self._scheduler is None:
            return optimizer
        scheduler = scheduler_config(self._scheduler, optimizer, self.trainer, f"val/{self.monitor}")
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def on_train_start(self) -> None:
        if _fused_norms(self) < self._fused_norms:
            raise VisionkitError(
                "sync_batchnorm=True drops the activations inside this backbone's norm layers. "
                "Use plugins=[visionkit.training.TimmSyncBatchNorm()] instead."
            )
        if not self.network.training:
            self.network.train()
        if self.average:
            self.average.follow(self.network)
        self.pipeline = self.pipeline or _pipeline_of(self.trainer.train_dataloader)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ProgressLR):  # a run without a number of epochs has only now seen its data
                config.scheduler.set_steps_per_epoch(steps_per_epoch(self.trainer))
        self._momenta = {} if self._keeps_statistics else batch_norms(self.network)

    def on_train_epoch_start(self) -> None:
        self._recent.clear()
        self.scores = {}

    def on_train_epoch_end(self) -> None:
        if self.average:
            self.average.follow(self.network)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Running statistics start as a plain mean. At YOLOv7's momentum, their initial values would otherwise linger
        # for 200 batches, and spoil every validation of a short run.
        batches = self.current_epoch * self.trainer.num_training_batches + batch_idx + 1
        for norm, momentum in self._momenta.items():
            if momentum and norm.momentum != (wanted := max(momentum, 1 / batches)):
                norm.momentum = wanted

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        inputs, targets, trainer = [*map(_scaled, batch[:-1])], batch[-1], self.trainer
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            # Drop path and the like follow from the step alone, so that a resumed run repeats them.
            seed = hash((self._seed, self.current_epoch, batch_idx, self.global_rank))
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            if self.degrade:
                inputs[0] = self.degrade(inputs[0], torch.randint(2**31, (len(inputs[0]),)).tolist())
            with recomputing(self.network) if self.hparams["gradient_checkpointing"] else nullcontext():
                output = self.network(*inputs)
        self._recent.append(inputs)
        self.pipeline = self.pipeline or self.pipeline_for_inputs(inputs)
        value, images = self.loss(output, targets), len(inputs[0])
        terms = dict(value) if isinstance(value, Mapping) else {}
        loss = torch.stack(list(terms.values())).sum() if isinstance(value, Mapping) else value
        shown = trainer.progress_bar_callback is not None  # showing a value makes a GPU wait
        self.log("train/loss", loss, shown, on_step=True, on_epoch=True, batch_size=images)
        self.log_dict(
            {f"train/{name}": x for name, x in terms.items()}, on_step=False, on_epoch=True, batch_size=images
        )
        if self.sums_images:  # Lightning divides by the accumulated batches, and DDP by the ranks
            loss = loss * (images * trainer.accumulate_grad_batches * trainer.world_size)
        return {"loss": loss, "terms": {name: term.detach() for name, term in terms.items()}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if metric is None or self.scores:  # an epoch without validation is no plateau
            super().lr_scheduler_step(scheduler, metric)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average:
            self.average.update(self.network, self.global_step)

    # Evaluation

    def on_validation_start(self) -> None:
        if self._recent:
            recalibrate(self.evaluated, self._recent)
            self._recent.clear()
        self._start_evaluation(self.trainer.val_dataloaders)

    def on_test_start(self) -> None:
        self._start_evaluation(self.trainer.test_dataloaders)

    def on_predict_start(self) -> None:
        self._start_evaluation(self.trainer.predict_dataloaders)

    def _start_evaluation(self, loader: Any) -> None:
        self.pipeline = self.pipeline or _pipeline_of(loader)
        self._scorers: dict[str, Scorer] = defaultdict(self.new_scorer)
        if self.average:
            self.average.follow(self.network)

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        for _, sample, result in self._results(batch):
            self._scorers[sample.subset].add(sample, result)
            if self.on_result:
                self.on_result(sample, result)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self.validation_step(batch)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Result]:
        """The results in each image's own pixels, as `visionkit.load(…).predict` gives them."""
        return [result for _, _, result in sorted(self._results(batch), key=lambda entry: entry[0])]

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking and len(self._sets()) == 1:
            self.pipeline = replace(self.pipeline, **self._scorers[self._sets()[0]].tune(self.pipeline))
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _results(self, batch: Any) -> Iterator[tuple[int, Any, Result]]:
        """Each sample's position, itself and its result. No image is padded to suit its batch mates."""
        if isinstance(batch, Tensor) or isinstance(batch[0], Tensor):
            yield from self._results_of_tensors([batch] if isinstance(batch, Tensor) else batch)
            return
        *columns, samples = batch
        by_shape = defaultdict(list)
        for position, image in enumerate(columns[0]):
            by_shape[image.shape].append(position)
        for positions in by_shape.values():
            inputs = [_scaled(stack_channels_last([column[i] for i in positions])) for column in columns]
            own = [samples[i] for i in positions]
            if self.degrade and isinstance(self.network, Engine):  # an engine never trains, so it acts here
                inputs[0] = self.degrade(inputs[0], [int.from_bytes(x.fingerprint[:4]) if x else 0 for x in own])
            for position, sample, output in zip(positions, own, self._infer(inputs), strict=True):
                if sample:
                    with torch.autocast(self.device.type, enabled=False):
                        result = self.pipeline.finish(output, sample.header.size_wh)
                    result.name = sample.name
                    yield position, sample, result

    def _results_of_tensors(self, batch: Sequence[Any]) -> Iterator[tuple[int, Any, Result]]:
        """A batch in the form of a training batch. In prediction it needs no targets."""
        count = len(batch) - 1
        if self.trainer.predicting:
            count = len(self.pipeline.example()) if self.pipeline else len(batch)
        inputs = [*map(_scaled, batch[:count])]
        self.pipeline = self.pipeline or self.pipeline_for_inputs(inputs)
        size_wh = inputs[0].shape[3], inputs[0].shape[2]
        outputs, pipeline = self._infer(inputs), self.pipeline_at(size_wh)
        samples = [None] * len(outputs) if self.trainer.predicting else self.samples_of(batch[-1], size_wh)
        for position, (sample, output) in enumerate(zip(samples, outputs, strict=True)):
            yield position, sample, pipeline.finish(output, size_wh)

    def _infer(self, inputs: list[Tensor]) -> Tensor:
        with torch.autocast(self.device.type, enabled=False), without_tf32():  # float32, whatever precision trains
            return infer(self.average.network if self.average else self.network, self.pipeline, *inputs)

    def _sets(self) -> list[str]:
        return sorted({name for names in gather(list(self._scorers)) for name in names})

    def _log_scores(self, stage: str) -> None:
        self.scores = {name: self._scorers[name].finish() for name in self._sets()}
        for name, scores in self.scores.items():
            for key, value in scores.metrics.items():  # equal on all ranks already
                if key != "images":
                    self.log("/".join(filter(None, (stage, name, key))), float(value), key == self.monitor)

    # Files

    def card(self) -> ModelCard:
        if self.pipeline is None:
            raise VisionkitError("The module has seen no data, so it knows no classes or input size. Give pipeline=.")
        self._card = self._card or ModelCard.of(self.task, self.evaluated, self.pipeline, self.seen, self.arguments)
        if f'"{UNKNOWN}":' in json.dumps(self._card.arguments):
            name = type(self.network).__name__
            advice = "Keep each as an attribute of the same name, or loading will need network=INSTANCE."
            warnings.warn(f"The arguments of {name} are not known. {advice}", stacklevel=2)
        return replace(self._card, pipeline=asdict(self.pipeline))

    def save(self, path: str | Path) -> None:
        """Write the model file that `visionkit.load`, `predict`, `evaluate` and `export` take."""
        write_model(Path(path), self.evaluated, self.card())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["pretrained"] = sorted(self.pretrained)
        if self.pipeline:
            checkpoint["card"] = self.card().to_json()

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        keys = super().load_state_dict(*args, **kwargs)
        if self.average:
            self.average.follow(self.network, loaded=True)
        return keys

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint)
        self.mark_pretrained(checkpoint["pretrained"])
        if "card" in checkpoint:
            self._use_card(ModelCard.from_json(checkpoint["card"], Path("the checkpoint")))

    def _use_card(self, card: ModelCard) -> None:
        self._card, self.pipeline = card, self.pipeline_type(**card.pipeline)
        self.seen = {split: list(own) for split, own in card.seen.items()}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, code: Any = (), **kwargs: Any) -> Self:
        """Lightning's, which here also builds the network, loss, optimizer and scheduler again.

        It runs no code that you did not name. For a network or block of your own, give its module as `code`, or an
        instance as `network`. To train on with a loss, optimizer or scheduler of your own, give that again.
        """
        card, arguments = read_arguments(Path(checkpoint_path), cls.network_type, code, kwargs)
        module = super().load_from_checkpoint(checkpoint_path, *args, **arguments)
        if card:
            module._use_card(card)
        return module


def _scaled(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def _fused_norms(module: nn.Module) -> int:
    return sum(isinstance(layer, BatchNormAct2d | SyncBatchNormAct) for layer in module.modules())


def _pipeline_of(loader: Any) -> Any:
    """The pipeline of a loader that was given without its data module."""
    dataset = loader
    while hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return getattr(dataset, "pipeline", None)

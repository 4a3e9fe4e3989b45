"""The base data module. Every random draw comes from the seed, the epoch and the position, so runs can resume."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, cast

import numpy as np
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from visionkit.data.index import S
from visionkit.errors import VisionkitError
from visionkit.runtime.pipeline import Frame, Pipeline, by_shape, stack

Arrays = tuple[np.ndarray, ...]


class Batch(NamedTuple):
    """`inputs` are (B, H, W, C) until they reach the device. `seeds` serve the augmentation that runs there.

    In training, `targets` is what the task's loss takes. In evaluation it lists the samples, with None for padding.
    """

    inputs: list[Tensor]
    targets: Any
    seeds: list[int]


class Draw(NamedTuple):
    """A sample's turn in training."""

    sample: int
    epoch: int
    position: int


@dataclass
class EpochSampler(Sampler[Draw]):
    """A rank's share of a shuffled epoch. The last batch is filled from the start, so none has a single image."""

    samples: int
    batch_size: int
    seed: int
    epoch: Callable[[], int]
    rank: int = 0
    ranks: int = 1

    def __len__(self) -> int:
        return math.ceil(self.samples / self.batch_size) * self.batch_size // self.ranks

    def __iter__(self) -> Iterator[Draw]:
        epoch = self.epoch()
        order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        for position in range(self.rank, len(self) * self.ranks, self.ranks):
            yield Draw(int(order[position % self.samples]), epoch, position)


class ImageCache:
    """Decoded samples, kept until `budget` bytes are used. Each epoch reads all, so evicting would gain nothing."""

    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0
        self._kept: dict[int, Arrays] = {}

    def get(self, key: int, load: Callable[[], Arrays]) -> Arrays:
        if key in self._kept:
            return self._kept[key]
        arrays = load()
        if self.used + (size := sum(array.nbytes for array in arrays)) <= self.budget:
            self._kept[key] = arrays
            self.used += size
        return arrays


@dataclass
class _Items(Dataset[Any]):
    get: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.get(key)


class Loader(ABC, Generic[S]):
    """Turns one task's samples into arrays. It runs in the worker processes, so it knows nothing of the trainer."""

    def __init__(self, samples: Sequence[S], pipeline: Any, augment: Any, seed: int, cache_bytes: int) -> None:
        self.samples, self.pipeline, self.augment, self.seed = samples, pipeline, augment, seed
        self.cache = ImageCache(cache_bytes)

    @abstractmethod
    def load(self, sample: S) -> Arrays:
        """A training sample's picture and labels, no larger than training needs."""

    @abstractmethod
    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, Any]:
        """The network's inputs and the target, augmented."""

    @abstractmethod
    def collate(self, targets: Sequence[Any]) -> Any:
        """The examples' targets, as the loss takes them."""

    def frame(self, sample: S) -> Frame:
        """An evaluation sample, as `predict` would get it."""
        return Frame(sample.name, sample.path)

    def cached(self, index: int) -> Arrays:
        return self.cache.get(index, lambda: self.load(self.samples[index]))

    def training_batch(self, draws: Sequence[Draw]) -> Batch:
        rngs = [np.random.default_rng([self.seed, draw.epoch, draw.position]) for draw in draws]
        inputs, targets = zip(*map(self.example, draws, rngs), strict=True)
        return Batch(stack(inputs), self.collate(targets), [int(rng.integers(2**31)) for rng in rngs])

    def evaluation_batch(self, items: Sequence[tuple[S, bool]]) -> list[Batch]:
        """One batch for each shape of input."""
        inputs = [self.pipeline.prepare(self.frame(sample))[1] for sample, _ in items]
        return [
            Batch(
                stack([inputs[i] for i in own]),
                [items[i][0] if items[i][1] else None for i in own],
                [int.from_bytes(items[i][0].fingerprint[:4]) for i in own],
            )
            for own in by_shape(inputs)
        ]


class TaskDataModule(LightningDataModule, Generic[S]):
    """`batch_size` counts the images of one step over all devices. `cache_mb` is shared by a device's workers."""

    loader_type: type[Loader[S]]

    def __init__(
        self,
        train: Sequence[S],
        val: Sequence[S],
        pipeline: Pipeline[Any],
        augment: Any = None,
        batch_size: int = 8,
        workers: int = 0,
        cache_mb: int = 1000,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.val, self.batch_size, self.workers = val, batch_size, workers
        self.loader = self.loader_type(train, pipeline, augment, seed, cache_mb * 10**6 // max(workers, 1))

    def train_dataloader(self) -> DataLoader[Any]:
        rank, ranks = self._place()
        if self.batch_size % ranks:
            raise VisionkitError(f"batch_size={self.batch_size} cannot be shared out over {ranks} devices.")
        sampler = EpochSampler(len(self.loader.samples), self.batch_size, self.loader.seed, self._epoch, rank, ranks)
        return self._batches(_Items(Draw._make), sampler, self.loader.training_batch)

    def val_dataloader(self) -> DataLoader[Any]:
        """Ranks get equal shares, as DDP needs. The repeats that fill them up are marked, and never scored."""
        rank, ranks = self._place()
        positions = range(rank, math.ceil(len(self.val) / ranks) * ranks, ranks)
        items = [(self.val[position % len(self.val)], position < len(self.val)) for position in positions]
        return self._batches(_Items(items.__getitem__), range(len(items)), self.loader.evaluation_batch)

    def _batches(self, items: _Items, sampler: Any, build: Callable[[Any], Any]) -> DataLoader[Any]:
        size = max(self.batch_size // self._place()[1], 1)
        return DataLoader(
            items,
            size,
            sampler=sampler,
            collate_fn=build,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
        )

    def _epoch(self) -> int:
        # Not `current_epoch`, which after a resume still names the saved epoch when the sampler starts.
        return cast(Any, self.trainer.fit_loop.epoch_progress.current).processed if self.trainer else 0

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

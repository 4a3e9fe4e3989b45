"""The base torch dataset, and the samplers that make a run repeatable."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler, get_worker_info
from torchvision import tv_tensors

from visionkit.data.index import S
from visionkit.errors import FileError, VisionkitError
from visionkit.media.pixels import as_array, to_rgb
from visionkit.runtime.pipeline import Frame, stack, to_inputs

Arrays = tuple[np.ndarray, ...]
CPU = torch.device("cpu")


class Draw(NamedTuple):
    """A sample's turn in training. The last three fields seed its augmentation."""

    sample: int
    seed: int
    epoch: int
    position: int


class TaskDataset(Dataset[tuple[Any, ...]], ABC, Generic[S]):
    """An item is the network's inputs, each (C, H, W) float32 in 0..1, followed by the target.

    With `train`, items are augmented anew each time, and the target is what the loss takes. Otherwise they are
    prepared as for prediction, and the target is the sample. Give a `DataLoader` this class's `collate`.
    """

    def __init__(
        self, samples: Sequence[S], pipeline: Any, train: bool = False, augmentation: Any = None, cache_mb: int = 0
    ) -> None:
        self.samples, self.pipeline, self.train, self.augmentation = samples, pipeline, train, augmentation
        if not isinstance(augmentation, Sequence):
            self.augmentation = [] if augmentation is None else [augmentation]
        self.as_uint8 = False  # leaves the scaling of images to a GPU, so that a quarter of the bytes travel
        self._cache: dict[int, Arrays] = {}
        self._cache_free = cache_mb * 10**6

    @abstractmethod
    def load(self, sample: S) -> Arrays:
        """A training sample's picture and labels, no larger than training needs."""

    @abstractmethod
    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, Any]:
        """The network's inputs as (H, W, C) arrays and the target, augmented."""

    def collate_targets(self, targets: Sequence[Any]) -> Any:
        return torch.stack(list(targets))

    @abstractmethod
    def draw(self, inputs: Sequence[Tensor], target: Any) -> np.ndarray:
        """An RGB picture of a training item."""

    def frame(self, sample: S) -> Frame:
        """An evaluation sample, as `predict` would get it."""
        return Frame(sample.name, sample.path)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: int | Draw) -> tuple[Any, ...]:
        try:
            if self.train:
                # torch seeds each worker in each epoch.
                draw = key if isinstance(key, Draw) else Draw._make([key, *torch.randint(2**31, (3,)).tolist()])
                arrays, target = self.example(draw, np.random.default_rng(draw[1:]))
            else:
                target = self.samples[key]  # type: ignore[index]
                arrays = self.pipeline.prepare(self.frame(target))[1]
        except FileError as error:
            if get_worker_info():  # torch rebuilds a worker's error from one message
                raise VisionkitError(str(error)) from None
            raise
        stacked = stack([arrays])
        inputs = [x.permute(0, 3, 1, 2) for x in stacked] if self.as_uint8 else to_inputs(stacked, CPU)
        return *(x[0] for x in inputs), target

    def collate(self, items: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        """Training items are stacked. Evaluation items can differ in shape, so they become lists."""
        *inputs, targets = map(list, zip(*items, strict=True))
        if not self.train:
            return *inputs, targets
        return *map(stack_channels_last, inputs), self.collate_targets(targets)

    def cached(self, index: int) -> Arrays:
        """`load`, kept until the cache is full. Each epoch reads every sample, so evicting would gain nothing."""
        return self._cache.get(index) or self._keep(index, self.load(self.samples[index]))

    def fill_cache(self) -> None:
        """Fill the cache now, so that forked workers share it instead of each keeping their own."""
        with ThreadPoolExecutor(8) as pool:
            for start in range(0, len(self), 8):
                if self._cache_free <= 0:
                    break
                for index, arrays in enumerate(pool.map(self.load, self.samples[start : start + 8]), start):
                    self._keep(index, arrays)

    def _keep(self, index: int, arrays: Arrays) -> Arrays:
        self._cache_free -= sum(array.nbytes for array in arrays)
        if self._cache_free >= 0:
            self._cache[index] = arrays
        return arrays


def apply_transform(transform: Any, rng: np.random.Generator, image: np.ndarray, *others: Any) -> tuple[Any, ...]:
    """A torchvision v2 transform on an (H, W, 3) array and what goes with it, with its random draws from `rng`."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        changed, *results = transform(tv_tensors.Image(image.transpose(2, 0, 1).copy()), *others)
    return to_rgb(as_array(changed)), *results


def stack_channels_last(images: Sequence[Tensor]) -> Tensor:
    """Tensors (C, H, W) → (B, C, H, W)."""
    return torch.stack([x.permute(1, 2, 0) for x in images]).permute(0, 3, 1, 2)


class EpochSampler(DistributedSampler[Any]):
    """A rank's part of a shuffled epoch, as `Draw`s. They follow from the seed and the epoch, so runs can resume.

    The last batch is filled from the start, so none has a single image. Each pass begins the next epoch.
    """

    def __init__(self, dataset: Any, batch_size: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        super().__init__(dataset, ranks, rank, seed=seed)
        self._samples = len(dataset)
        self.num_samples = math.ceil(self._samples / batch_size) * batch_size // ranks

    def __iter__(self) -> Iterator[Draw]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        order = np.random.default_rng([self.seed, epoch]).permutation(self._samples)
        for position in range(self.rank, self.num_samples * self.num_replicas, self.num_replicas):
            yield Draw(int(order[position % self._samples]), self.seed, epoch, position)


class Padded(Dataset[tuple[Any, ...]]):
    """An evaluation dataset whose length is a multiple of `ranks`. The repeats have no target, and are not scored."""

    def __init__(self, dataset: TaskDataset[Any], ranks: int) -> None:
        self.dataset, self.ranks = dataset, ranks

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.ranks) * self.ranks

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self.dataset[index] if index < len(self.dataset) else (*self.dataset[0][:-1], None)

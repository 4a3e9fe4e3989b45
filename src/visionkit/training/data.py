"""The base Lightning data module."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic

import torch
from lightning import LightningDataModule, Trainer
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler

from visionkit.data.index import Index, S
from visionkit.data.roots import read_roots
from visionkit.data.splits import exclude_seen, make_splits, record_seen
from visionkit.errors import VisionkitError
from visionkit.reports.sheets import sheet
from visionkit.training.datasets import EpochSampler, Padded, TaskDataset
from visionkit.training.hardware import best_workers


class TaskDataModule(LightningDataModule, ABC, Generic[S]):
    """Finds, checks and splits a folder. `index` holds the samples, and `pipeline` what a model file records of them.

    Args:
        root: A folder, several folders, or an `Index` that is split already.
        size: The longer side of the network's input. By default it is chosen from the data.
        batch_size: Images per step, over all devices together.
        augmentation: What changes a training example, or None.
        num_workers: Loader processes per device. By default none on a CPU, and up to 8 on a GPU.
        cache_mb: Memory for decoded training images, per device.
        seed: Of the order and the augmentation. By default torch's seed, which `seed_everything` sets.
        group: Which frames show one animal or scene, and stay in one split.
        shares: The sizes of train, val and test, for data that comes unsplit.
        split_seed: Of that split.
        options: For the task's `read_dataset`, such as `labels`.
    """

    dataset_type: type[TaskDataset[S]]
    read_dataset: Callable[..., Index[S]]

    def __init__(
        self,
        root: str | Path | Sequence[str | Path] | Index[S],
        size: int | None = None,
        batch_size: int = 8,
        augmentation: Any = None,
        num_workers: int | None = None,
        cache_mb: int = 1000,
        seed: int | None = None,
        group: str = "auto",
        shares: Sequence[float] = (6, 2, 2),
        split_seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(root, Index):
            self.index = root
        else:
            self.index = read_roots(self.read_dataset, root, **options)
            self.index.problems.refuse_errors()
            make_splits(self.index, group, shares, split_seed)
            self.index.problems.refuse_errors()
            exclude_seen(self.index, record_seen(self.index))
        self.batch_size, self.num_workers, self.cache_mb = batch_size, num_workers, cache_mb
        self.augmentation, self.seed = augmentation, torch.initial_seed() if seed is None else seed
        self.pipeline, self._first_epoch = self.make_pipeline(size), 0

    @abstractmethod
    def make_pipeline(self, size: int | None) -> Any:
        """The task's `Pipeline` for this data."""

    @abstractmethod
    def network_arguments(self) -> dict[str, Any]:
        """What the data decides about a network, as keywords of its constructor."""

    def state_dict(self) -> dict[str, Any]:
        return {"next_epoch": self.trainer.current_epoch + 1} if self.trainer else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._first_epoch = state_dict["next_epoch"]

    def dataset(self, split: str) -> TaskDataset[S]:
        """The torch dataset of "train", "val" or "test"."""
        if not (samples := self.index.split(split)):
            raise VisionkitError(f"{self.index.location} has no {split} images.")
        return self.dataset_type(samples, self.pipeline, split == "train", self.augmentation, self.cache_mb)

    def batch_per_rank(self) -> int:
        """The images of one training step on one device. A batch is no larger than the data, which would repeat."""
        ranks = _rank_and_ranks(self.trainer)[1]
        if self.batch_size % ranks:
            raise VisionkitError(f"batch_size={self.batch_size} cannot be divided among {ranks} devices.")
        return min(self.batch_size // ranks, math.ceil(max(len(self.index.split("train")), 2) / ranks))

    def train_dataloader(self) -> DataLoader[Any]:
        dataset, (rank, ranks) = self.dataset("train"), _rank_and_ranks(self.trainer)
        seed = self.trainer.strategy.broadcast(self.seed) if self.trainer else self.seed  # ranks must shuffle alike
        sampler = EpochSampler(dataset, self.batch_per_rank() * ranks, seed, rank, ranks)
        sampler.set_epoch(self._first_epoch)  # workers draw their first batches before Lightning sets the epoch
        self._first_epoch = 0
        options = _loader_options(dataset, self.num_workers, self.trainer)
        if options["num_workers"]:
            dataset.fill_cache()
        return DataLoader(dataset, batch_size=self.batch_per_rank(), sampler=sampler, **options)

    def val_dataloader(self) -> DataLoader[Any]:
        return evaluation_loader(self.dataset("val"), self.batch_size, self.num_workers, self.trainer)

    def test_dataloader(self) -> DataLoader[Any]:
        if not self.index.split("test"):
            warnings.warn(f"{self.index.root} has no test images, so its val images are scored.", stacklevel=2)
        return self.predict_dataloader()

    def predict_dataloader(self) -> DataLoader[Any]:
        """The test images, or else the val images."""
        dataset = self.dataset("test" if self.index.split("test") else "val")
        return evaluation_loader(dataset, self.batch_size, self.num_workers, self.trainer)

    def show_batch(self) -> Image.Image:
        """A batch of augmented training images with their labels. Each call draws another."""
        dataset = self.dataset("train")
        items = (dataset[index] for index in torch.randperm(len(dataset))[: min(self.batch_size, 32)].tolist())
        pictures = [dataset.draw(inputs, target) for *inputs, target in items]
        return Image.fromarray(sheet(pictures, min(len(pictures), 4), side=320))


class EvaluationData(LightningDataModule):
    """One dataset, as the validation data."""

    def __init__(self, dataset: TaskDataset[Any], batch_size: int, num_workers: int | None) -> None:
        super().__init__()
        self.settings = dataset, batch_size, num_workers

    def val_dataloader(self) -> DataLoader[Any]:
        return evaluation_loader(*self.settings, self.trainer)


def evaluation_loader(
    dataset: TaskDataset[Any], batch_size: int, num_workers: int | None, trainer: Trainer | None
) -> DataLoader[Any]:
    """Ranks get equal parts, as DDP needs, and each image is still scored once."""
    (rank, ranks), options = _rank_and_ranks(trainer), _loader_options(dataset, num_workers, trainer)
    if ranks == 1:
        return DataLoader(dataset, batch_size=batch_size, **options)
    padded = Padded(dataset, ranks)
    sampler: DistributedSampler[Any] = DistributedSampler(padded, ranks, rank, shuffle=False)
    return DataLoader(padded, batch_size=max(batch_size // ranks, 1), sampler=sampler, **options)


def _rank_and_ranks(trainer: Trainer | None) -> tuple[int, int]:
    return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)


def _loader_options(dataset: TaskDataset[Any], workers: int | None, trainer: Trainer | None) -> dict[str, Any]:
    dataset.as_uint8 = on_gpu = trainer is not None and trainer.strategy.root_device.type == "cuda"
    if workers is None:  # on a CPU they would only take cores from the network
        workers = best_workers(trainer.num_devices) if trainer and on_gpu else 0
    return {
        "collate_fn": dataset.collate,
        "num_workers": workers,
        "persistent_workers": workers > 0,
        "pin_memory": on_gpu,
    }

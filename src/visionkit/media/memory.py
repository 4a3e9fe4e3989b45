"""Bounds on the decoded pixels that are in memory at once. A count of images is no bound: one may take 600 MB."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from visionkit.errors import FileError
from visionkit.media.images import read_header

MAX_BYTES = 256_000_000
T = TypeVar("T")


def decoded_bytes(image: Any) -> int:
    """The size of a path's, array's, tensor's or PIL image's pixels, at least as 8-bit RGB. For anything else, 0."""
    if isinstance(image, str | Path):
        try:
            return read_header(Path(image)).decoded_bytes
        except FileError:  # reading it will say why
            return 0
    return 3 * image.width * image.height if isinstance(image, Image.Image) else getattr(image, "nbytes", 0)


def bounded_batches(
    items: Iterable[T], size: int, weigh: Callable[[T], int], max_bytes: int = MAX_BYTES
) -> Iterator[list[T]]:
    """Batches of up to `size` items and `max_bytes`. A larger item is a batch of its own.

    >>> list(bounded_batches([1, 1, 1, 5, 20, 1], 3, weigh=int, max_bytes=10))
    [[1, 1, 1], [5], [20], [1]]
    """
    batch: list[T] = []
    total = 0
    for item in items:
        weight = weigh(item)
        if batch and total + weight > max_bytes:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += weight
        if len(batch) == size or total >= max_bytes:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class Budget:
    """Bytes that threads share. Each waits until its own fit, or until it is alone."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes, self._used, self._changed = max_bytes, 0, threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._used or self._used + size <= self._max_bytes)
            self._used += size
        try:
            yield
        finally:
            with self._changed:
                self._used -= size
                self._changed.notify_all()

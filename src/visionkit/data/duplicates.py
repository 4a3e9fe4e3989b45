"""Perceptual fingerprints, and the search for pictures that are the same or nearly so."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

SAME = 16  # differing bits, of 256, up to which two files hold one picture, saved or scaled differently
NEAR = 56  # and up to which they are neighbouring frames
_COARSE = 18  # what NEAR allows among the 64 coarsest bits, which are compared first
_ROWS, _COLUMNS = 32, 8192  # the pairs that are compared at once, which fit the cache
# The 256 lowest frequencies of a 32×32 cosine transform, coarsest first, less the mean.
_FREQUENCIES = np.argsort(np.hypot(*np.mgrid[:32, :32]), axis=None, kind="stable")[1:257]


def fingerprint(thumbnail: np.ndarray) -> bytes:
    """32 bytes: the signs of a 32×32 float32 picture's lowest frequencies. Brightness and noise barely move them."""
    return np.packbits(cv2.dct(thumbnail).take(_FREQUENCIES) > 0).tobytes()


class Fingerprints:
    """A list of fingerprints that can be searched. The search is exact: it looks at every pair, on all cores."""

    def __init__(self, fingerprints: Sequence[bytes]) -> None:
        self._words = np.frombuffer(b"".join(fingerprints), np.uint64).reshape(-1, 4).T.copy()

    def nearest(self, fingerprints: Sequence[bytes]) -> list[tuple[int, int] | None]:
        """For each of these, the position of our most similar fingerprint and its distance, if any is within `NEAR`."""
        found: list[tuple[int, int] | None] = [None] * len(fingerprints)
        for theirs, ours, distances in self._pairs(Fingerprints(fingerprints)):
            order = np.lexsort((ours, distances))
            for best in order[np.unique(theirs[order], return_index=True)[1]]:
                found[theirs[best]] = int(ours[best]), int(distances[best])
        return found

    def join(self, groups: np.ndarray) -> np.ndarray:
        """Each picture's group number, after merging every two groups that hold near-duplicates."""
        groups, links, waiting = groups.copy(), list[np.ndarray](), 0
        for i, j, _ in self._pairs(self):
            ends = groups[np.stack([i, j])]
            links.append(ends[:, ends[0] != ends[1]])
            waiting += links[-1].shape[1]
            if waiting > len(groups):  # merging visits every group, so links gather first
                groups, links, waiting = _merged(groups, links), [], 0
        return _merged(groups, links) if waiting else groups

    def _pairs(self, others: "Fingerprints") -> Iterator[np.ndarray]:
        """Arrays (3, N) of near pairs: the other's position, ours and their distance. Each other's are in one."""

        def search(start: int) -> np.ndarray:
            rows, end = (
                others._words[:, start : start + _ROWS],
                start + _ROWS if others is self else self._words.shape[1],
            )
            blocks = (
                _near(rows, self._words[:, at : min(at + _COLUMNS, end)], start, at) for at in range(0, end, _COLUMNS)
            )
            return np.hstack([np.empty((3, 0), np.int32), *blocks])

        starts, threads = range(0, others._words.shape[1], _ROWS), min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(starts), 2 * threads):  # a few at a time, since all pairs may be near
                yield from pool.map(search, starts[first : first + 2 * threads])


def _near(rows: np.ndarray, columns: np.ndarray, first_row: int, first_column: int) -> np.ndarray:
    distances = np.bitwise_count(rows[0, :, None] ^ columns[0])
    close = distances <= _COARSE
    if np.count_nonzero(close) > close.size / 16:  # as among scans of one shape: picking them out would be slower
        for word in (1, 2, 3):
            distances += np.bitwise_count(rows[word, :, None] ^ columns[word])
        close &= distances <= NEAR
    i, j = np.divmod(np.flatnonzero(close), close.shape[1])
    whole = sum(np.bitwise_count(row[i] ^ column[j]) for row, column in zip(rows, columns, strict=True))
    return np.stack([i + first_row, j + first_column, whole], dtype=np.int32)[:, whole <= NEAR]


def _merged(groups: np.ndarray, links: list[np.ndarray]) -> np.ndarray:
    """Each group's number becomes the least of those that the links (2, N) connect it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(groups),) * 2)
    components = connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components[groups]]

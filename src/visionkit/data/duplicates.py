"""Perceptual fingerprints, and the search for pictures that are the same or nearly so."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SAME = 16  # differing bits, of 256, up to which two files hold one picture, saved or scaled differently
NEAR = 56  # and up to which they are neighbouring frames
_COARSE = 18  # what NEAR allows among the 64 coarsest bits, which are compared first
_BLOCK = 1_000_000  # pairs that are compared at once
# The 256 lowest frequencies of a 32×32 cosine transform, coarsest first, less the mean.
_FREQUENCIES = np.argsort(np.hypot(*np.mgrid[:32, :32]), axis=None, kind="stable")[1:257]


def fingerprint(thumbnail: np.ndarray) -> bytes:
    """32 bytes: the signs of a 32×32 float32 picture's lowest frequencies. Brightness and noise barely move them."""
    return np.packbits(cv2.dct(thumbnail).take(_FREQUENCIES) > 0).tobytes()


class Fingerprints:
    """A list of fingerprints that can be searched."""

    def __init__(self, fingerprints: Sequence[bytes]) -> None:
        self._words = np.frombuffer(b"".join(fingerprints), np.uint64).reshape(-1, 4)
        self._coarse = self._words[:, 0].copy()

    def nearest(self, fingerprint: bytes) -> tuple[int, int] | None:
        """The position of the most similar fingerprint and its distance, if any is within `NEAR`."""
        words = np.frombuffer(fingerprint, np.uint64)
        hits = np.flatnonzero(np.bitwise_count(self._coarse ^ words[0]) <= _COARSE)
        distances = np.bitwise_count(self._words[hits] ^ words).sum(1)
        return (int(hits[distances.argmin()]), int(distances.min())) if (distances <= NEAR).any() else None

    def join(self, groups: np.ndarray) -> np.ndarray:
        """Each picture's group number, after merging every two groups that hold near-duplicates."""
        merged = np.arange(len(groups))  # a group number → the number that it has been merged into
        rows = max(_BLOCK // max(len(groups), 1), 1)
        links: list[np.ndarray] = []
        waiting = 0
        for start in range(0, len(groups), rows):
            close = np.bitwise_count(self._coarse[start : start + rows, None] ^ self._coarse[: start + rows]) <= _COARSE
            i, j = np.divmod(np.flatnonzero(close), close.shape[1])
            apart = merged[groups[i + start]] != merged[groups[j]]
            i, j = i[apart] + start, j[apart]
            near = np.bitwise_count(self._words[i] ^ self._words[j]).sum(1) <= NEAR
            links.append(merged[groups[np.stack([i[near], j[near]])]])
            waiting += int(near.sum())
            if waiting > len(groups) or start + rows >= len(
                groups
            ):  # merging visits every group, so links gather first
                graph = coo_array((np.ones(waiting, bool), tuple(np.hstack(links))), (len(groups),) * 2)
                components = connected_components(graph, directed=False)[1]
                merged = np.unique(components, return_index=True)[1][components[merged]]
                links, waiting = [], 0
        return merged[groups]

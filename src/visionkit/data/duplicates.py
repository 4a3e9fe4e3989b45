"""Perceptual fingerprints, and the search for pictures that are the same or nearly so."""

from collections.abc import Sequence

import cv2
import numpy as np

SAME = 16  # differing bits, of 256, up to which two files hold one picture, saved or scaled differently
NEAR = 56  # and up to which they are neighbouring frames
_COARSE = 18  # what NEAR allows among the 64 coarsest bits, which are compared first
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

    def _near(self, words: np.ndarray, among: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        hits = (np.bitwise_count(self._coarse[:among] ^ words[0]) <= _COARSE).nonzero()[0]
        distances = np.bitwise_count(self._words[hits] ^ words).sum(1)
        return hits[distances <= NEAR], distances[distances <= NEAR]

    def nearest(self, fingerprint: bytes) -> tuple[int, int] | None:
        """The position of the most similar fingerprint and its distance, if any is within `NEAR`."""
        hits, distances = self._near(np.frombuffer(fingerprint, np.uint64))
        return (int(hits[distances.argmin()]), int(distances.min())) if len(hits) else None

    def join(self, groups: np.ndarray) -> np.ndarray:
        """Each picture's group number, after merging every two groups that hold near-duplicates."""
        merged = np.arange(len(groups))  # a group number → the number that it has been merged into
        for i, words in enumerate(self._words):
            others = merged[groups[self._near(words, among=i)[0]]]
            own = merged[groups[i]]
            if (others != own).any():
                merged[np.isin(merged, others)] = own
        return merged[groups]

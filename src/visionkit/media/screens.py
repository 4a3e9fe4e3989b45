"""Telling an ultrasound scan from the text that a scanner draws around it, by the picture alone."""

import cv2
import numpy as np

from visionkit.media.pixels import shrink, size_of

_SIDE = 1024  # larger pictures are judged at this size
_NOISE, _INK = 4, 24  # grey levels above the background from which a pixel is lit, and from which it can be read


def find_surroundings(grey: np.ndarray) -> np.ndarray:
    """(H, W) bool: the banners, and whatever else is legible outside the scan.

    Tissue is lit over whole areas, and text only in strokes. The scan is the convex hull of the large lit areas,
    so that the dark fluid inside it is kept.
    """
    small = shrink(grey, _SIDE)
    black = _background(small)
    banners = _banner_rows(small, black)[:, None]
    square = np.ones((max(len(small) // 20, 7) | 1,) * 2, np.uint8)
    outside = ~_find_scan((small > black + _NOISE) & ~banners, square)
    ink = (outside & (small > black + _INK)).astype(np.uint8)
    hidden = (outside & cv2.dilate(ink, square).astype(bool)) | banners
    return cv2.resize(hidden.astype(np.uint8), size_of(grey), interpolation=cv2.INTER_NEAREST_EXACT).astype(bool)


def _background(grey: np.ndarray) -> int:
    """The screen's own shade, which on some scanners is lighter than fluid."""
    counts = np.bincount(grey[:, [0, -1]].ravel(), minlength=256)
    shade = int(counts[:64].argmax())
    return shade if counts[shade] > 0.5 * counts.sum() else int(np.percentile(grey, 2))


def _find_scan(lit: np.ndarray, square: np.ndarray) -> np.ndarray:
    """(H, W) bool. Where no area is lit, as with the probe in the air, all but the top fifth may be the scan."""
    scan, height = np.zeros(lit.shape, np.uint8), len(lit)
    dense = (cv2.blur(lit.astype(np.float32), square.shape) > 0.85).astype(np.uint8)
    _, areas, stats, _ = cv2.connectedComponentsWithStats(dense)
    _, tops, _, heights, sizes = stats[1:].T
    sizes = np.where((tops + heights < 0.12 * height) | (tops > 0.88 * height), 0, sizes)  # title and menu bars
    if sizes.max(initial=0) < 0.01 * lit.size:
        scan[height // 5 :] = 1
    else:
        large = np.isin(areas, 1 + np.flatnonzero(sizes >= 0.1 * sizes.max())).astype(np.uint8)
        cv2.fillConvexPoly(scan, cv2.convexHull(cv2.findNonZero(cv2.dilate(large, square) & lit)), 1)
    return scan.astype(bool)


def _banner_rows(grey: np.ndarray, black: int) -> np.ndarray:
    """(H,) bool: the bands of one flat shade, with or without text, that lie in the top or bottom quarter."""
    levels, found = grey.astype(np.int16), np.zeros(len(grey), bool)
    medians = np.median(levels, axis=1).astype(np.int16)
    plain = ((abs(levels - medians[:, None]) <= 1).mean(1) > 0.85) & (medians > black + _NOISE)
    for shade in np.unique(medians[plain]):
        rows = np.flatnonzero((abs(levels - shade) <= _NOISE).mean(1) > 0.3)
        for band in np.split(rows, 1 + np.flatnonzero(np.diff(rows) > 1)):
            at_edge = band[-1] < len(grey) / 4 or band[0] > 3 * len(grey) / 4
            if at_edge and (plain[band] & (medians[band] == shade)).sum() >= 2:
                found[band] = True
    return found

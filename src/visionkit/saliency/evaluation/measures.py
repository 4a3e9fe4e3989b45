"""The field's saliency measures for one image, under the conventions of PySODMetrics.

S, F, E and MAE depend only on how many pixels of each level lie inside and outside the mask in each of S's four
quadrants, so one histogram serves them all.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from visionkit.reports.intervals import Arrays, Statistic

EPS = np.spacing(1)
BETA2 = 0.3
SMALLEST_AREA = 0.005  # of an image: a few stray pixels are no great disagreement
_LEVELS = np.arange(256)


class Measures(NamedTuple):
    """`scalars` are S, adaptive F, adaptive E, weighted F and MAE. `curves` (4, 256) holds precision, recall, F and E
    for the thresholds 0 to 255. `disagreement` is the fraction of the salient area, in the map or the mask, on
    which they contradict each other. Each pixel counts by how sure the map is."""

    scalars: np.ndarray
    curves: np.ndarray
    disagreement: float


def measure(levels: np.ndarray, mask: np.ndarray, weighted: bool = True) -> Measures:
    """Score an 8-bit map (H, W), stretched to full range, against a boolean mask of that size."""
    counts = _histogram(levels, mask)
    outside, inside = total = counts.sum(0)
    low, high = np.flatnonzero(total.sum(0))[[0, -1]]
    values = _LEVELS / 255
    if high > low:
        values = ((values - values[low]) / (values[high] - values[low])).clip(0, 1)

    # Which levels count as salient: a row for each of the 256 thresholds, and one for the adaptive threshold.
    adaptive = min(2 * (total.sum(0) @ values) / mask.size, 1)
    first = np.append(np.searchsorted((values * 255).astype(np.uint8), _LEVELS), np.searchsorted(values, adaptive))
    false, true = np.pad(total[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 1)))[:, first]
    precision, recall = true / np.maximum(true + false, 1), true / max(inside.sum(), 1)
    f = (1 + BETA2) * precision * recall / np.where(true > 0, BETA2 * precision + recall, 1)
    e = _e_measure(true, false, inside.sum(), outside.sum())

    mae = (outside @ values + inside @ (1 - values)) / mask.size
    scalars = np.array(
        [_s_measure(counts, values), f[-1], e[-1], weighted_f(levels, values, mask) if weighted else 0.0, mae]
    )
    sure = _LEVELS / 127.5 - 1  # of the map as it is: stretching would make a faint one look confident
    wrong = outside @ sure.clip(min=0) - inside @ sure.clip(max=0)
    area = max(inside.sum() + outside[128:].sum(), SMALLEST_AREA * mask.size)
    return Measures(scalars, np.stack([precision, recall, f, e])[:, :-1], float(wrong / area))


def named_measures(scalars: Any, f: Any, e: Any) -> dict[str, Any]:
    """The measures by name, from `Measures.scalars` (..., 5) and the curves of F and E (..., 256)."""
    s, adaptive_f, adaptive_e, weighted, mae = np.moveaxis(scalars, -1, 0)
    return {
        "s_measure": s,
        "max_f": f.max(-1),
        "mean_f": f.mean(-1),
        "adaptive_f": adaptive_f,
        "weighted_f": weighted,
        "max_e": e.max(-1),
        "mean_e": e.mean(-1),
        "adaptive_e": adaptive_e,
        "mae": mae,
    }


def statistic(arrays: Arrays, groups: np.ndarray) -> Statistic:
    """The scores of what `SaliencyScorer.describe` saved."""
    found = Statistic(groups)
    sums, sizes = [found.sums(arrays[key]) for key in ("scalars", "f", "e")], np.bincount(groups)
    found.functions.append(
        lambda weights: named_measures(*(weights @ own / (weights @ sizes)[:, None] for own in sums))
    )
    return found


def _histogram(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(quadrant, outside or inside, level) counts. The quadrants meet at the mask's centroid."""
    flags = mask.view(np.uint8)
    centre = []
    for axis in (1, 0):
        profile = cv2.reduce(flags, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        centre.append(round(float(profile @ np.arange(len(profile)) / max(profile.sum(), 1))) + 1)
    y, x = centre
    counts = np.zeros((4, 2, 256))
    for quadrant, window in enumerate([np.s_[:y, :x], np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:]]):
        if flags[window].size:
            counts[quadrant] = cv2.calcHist([flags[window], levels[window]], [0, 1], None, [2, 256], [0, 2, 0, 256])
    return counts


def _e_measure(true: np.ndarray, false: np.ndarray, inside: float, outside: float) -> np.ndarray:
    """Enhanced alignment (Fan et al., 2018), from the four kinds of pixel that a threshold leaves."""
    size, chosen = inside + outside, true + false
    if not inside or not outside:
        return (chosen if inside else size - chosen) / (size - 1 + EPS)
    total = np.zeros_like(true)
    for count, in_map, in_mask in ((true, 1, 1), (false, 1, 0), (inside - true, 0, 1), (outside - false, 0, 0)):
        a, b = in_map - chosen / size, in_mask - inside / size
        total += count * (2 * a * b / (a * a + b * b + EPS) + 1) ** 2 / 4
    return total / (size - 1 + EPS)


def _s_measure(counts: np.ndarray, values: np.ndarray) -> float:
    """Structure measure (Fan et al., 2017): the mean of an object term and a region term."""
    outside, inside = counts.sum(0)
    size = counts.sum()
    if not inside.any() or not outside.any():
        return float(inside @ values + outside @ (1 - values)) / size
    objects = 0.0
    for own, x in ((inside, values), (outside, 1 - values)):
        mean = own @ x / own.sum()
        deviation = np.sqrt(own @ (x - mean) ** 2 / max(own.sum() - 1, 1))
        objects += own.sum() / size * 2 * mean / (mean**2 + 1 + deviation + EPS)
    regions = sum(quadrant.sum() / size * _ssim(quadrant, values) for quadrant in counts if quadrant.any())
    return max(float(objects + regions) / 2, 0.0)


def _ssim(counts: np.ndarray, values: np.ndarray) -> float:
    fractions = counts / counts.sum()
    x, y = fractions.sum(0) @ values, fractions[1].sum()
    flat = np.count_nonzero(counts.sum(0)) == 1
    dx = np.zeros(256) if flat else values - x
    dy = np.array([[0], [1]]) - (y if counts[0].any() else 1.0)
    unbiased = counts / (counts.sum() - 1 + EPS)
    numerator = 4 * x * y * (unbiased * dx * dy).sum()
    denominator = (x * x + y * y) * (unbiased * (dx * dx + dy * dy)).sum()
    return float(numerator / (denominator + EPS)) if numerator else float(denominator == 0)


def weighted_f(levels: np.ndarray, values: np.ndarray, mask: np.ndarray) -> float:
    """Weighted F (Margolin et al., 2014): errors are smoothed inside the mask and weigh more far outside it.

    `values` gives each of the 256 levels its saliency in 0..1.
    """
    if not mask.any():
        return 0.0
    # The smoothing reaches 3 pixels, so the slow search for nearest pixels needs only the mask's surroundings.
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = np.s_[max(y - 3, 0) : y + height + 3, max(x - 3, 0) : x + width + 3]
    inside = mask[window]
    rows, columns = distance_transform_edt(~inside, return_distances=False, return_indices=True)
    error = cv2.LUT(levels[window][rows, columns], 1 - values)
    smooth = cv2.GaussianBlur(error, (7, 7), 5, borderType=cv2.BORDER_CONSTANT)
    missed = np.minimum(error, smooth)[inside].sum()
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    np.multiply(distance, np.float32(-np.log(2) / 5), out=distance)
    weights = 2 - np.exp(distance, out=distance)
    false = cv2.mean(cv2.LUT(levels, values) * weights, (~mask).view(np.uint8))[0] * (mask.size - inside.sum())
    true = inside.sum() - missed
    precision, recall = true / (true + false + EPS), true / inside.sum()
    return float(2 * precision * recall / (precision + recall + EPS))

"""Anchor sizes: COCO's, and how to fit them to other boxes."""

import numpy as np
from scipy.cluster.vq import kmeans

COCO_ANCHORS = (
    ((19, 27), (44, 40), (38, 94)),
    ((96, 68), (86, 152), (180, 137)),
    ((140, 301), (303, 264), (238, 542)),
    ((436, 615), (739, 380), (925, 792)),
)
REACH = 4.0  # an anchor can predict a box whose sides are within this factor of its own


def coverage(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The fraction of the (N, 2) box sizes that some anchor (…, 2) can reach."""
    distance = np.abs(np.log(sizes[:, None] / anchors.reshape(-1, 2))).max(2)
    return float((distance.min(1) < np.log(REACH)).mean())


def fit_anchors(sizes: np.ndarray, levels: int) -> np.ndarray:
    """(levels, 3, 2) anchors, smallest first: the k-means of the logarithms of the (N, 2) box sizes."""
    rng = np.random.default_rng(0)
    # Jitter stands in for scale augmentation, and keeps the anchors apart when there are few distinct boxes.
    points = np.log(rng.choice(sizes, 2000)) + rng.normal(0, 0.2, (2000, 1))
    centres = np.resize(kmeans(points, 3 * levels, iter=3, rng=rng)[0], (3 * levels, 2))
    return np.exp(centres[centres.sum(1).argsort()]).reshape(levels, 3, 2)

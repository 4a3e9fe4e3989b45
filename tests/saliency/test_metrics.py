import json

import cv2
import numpy as np
import py_sod_metrics as sod
import pytest
import torch

import visionkit
from visionkit.saliency import SaliencyMetrics


def random_pair(rng, mask_kind, map_kind):
    height, width = rng.integers(9, 70, 2)

    def field():
        return cv2.resize(rng.random((4, 4)), (width, height), interpolation=cv2.INTER_LINEAR)

    shape = field()
    mask = {
        "blob": shape > np.median(shape),
        "empty": shape > 2,
        "full": shape > -1,
        "specks": rng.random(shape.shape) > 0.9,
    }
    levels = {
        "near": 255 * (0.7 * shape + 0.3 * field()),
        "noise": rng.integers(256, size=shape.shape),
        "dim": 20 + 9 * shape,
        "binary": 255 * (shape > 0.55),
        "black": 0 * shape,
        "grey": 0 * shape + 77,
        "white": 0 * shape + 255,
    }
    return levels[map_kind].astype(np.uint8), mask[mask_kind].astype(np.uint8) * 255


@pytest.mark.filterwarnings("ignore:This class will be removed")
@pytest.mark.parametrize("mask_kind", ["blob", "empty", "full", "specks"])
@pytest.mark.parametrize("map_kind", ["near", "noise", "dim", "binary", "black", "grey", "white"])
def test_measures_and_curves_agree_with_pysodmetrics(mask_kind, map_kind):
    rng, ours = np.random.default_rng(0), SaliencyMetrics()
    scorers = sod.Smeasure(), sod.Fmeasure(), sod.Emeasure(), sod.WeightedFmeasure(), sod.MAE()
    for _ in range(6):
        levels, mask = random_pair(rng, mask_kind, map_kind)
        ours.update(torch.tensor(levels)[None] / 255, torch.tensor(mask)[None] / 255)
        for scorer in scorers:
            scorer.step(levels, mask)
    theirs = {key: value for scorer in scorers for key, value in scorer.get_results().items()}
    expected = {"s_measure": theirs["sm"], "weighted_f": theirs["wfm"], "mae": theirs["mae"]}
    for letter in "fe":
        curve = theirs[f"{letter}m"]["curve"]
        expected |= {
            f"max_{letter}": curve.max(),
            f"mean_{letter}": curve.mean(),
            f"adaptive_{letter}": theirs[f"{letter}m"]["adp"],
        }
    assert {name: float(value) for name, value in ours.compute().items()} == pytest.approx(expected, abs=1e-6)
    for name, curve in (("precision", theirs["pr"]["p"]), ("recall", theirs["pr"]["r"]), ("f", theirs["fm"]["curve"])):
        np.testing.assert_allclose(ours.curves()[name], curve[::-1], atol=1e-9)


def test_a_mask_in_the_last_corner_has_a_finite_score():
    masks = torch.zeros(1, 9, 9, dtype=torch.bool)
    masks[0, -1, -1] = True
    metrics = SaliencyMetrics()
    metrics.update(masks.float(), masks)
    assert float(metrics.compute()["s_measure"]) == pytest.approx(1)


def test_logits_are_refused():
    with pytest.raises(visionkit.VisionkitError, match="sigmoid"):
        SaliencyMetrics().update(torch.randn(1, 8, 8), torch.ones(1, 8, 8))


def test_reference_maps_score_as_pysodmetrics_did(reference, tmp_path):
    folder = reference / "saliency_eval"
    run = visionkit.score(f"predictions={folder / 'maps'}", f"labels={folder / 'masks'}", f"output={tmp_path}")
    expected = json.loads((folder / "expected.json").read_text())
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)

"""From the frames' counts to an animal's."""

import numpy as np
import pytest
import torch
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st

from visionkit.detection import DetectionPipeline
from visionkit.detection.prediction.animals import Group
from visionkit.media.clips import Clip

PIPELINE = DetectionPipeline(640, ["sac"], [0], threshold=0.5, max_boxes=20)
SCAN = picture(0)


def result_of(count, score=0.8):
    """A frame with so many boxes on a grid, as the pipeline makes it. With score 0 it is black."""
    rows = [[10 + 20 * (n % 30), 10 + 20 * (n // 30), 14, 14, score, 1] for n in range(count)]
    result = PIPELINE.finish(torch.tensor(rows).reshape(-1, 6).float(), (640, 640))
    result.image = SCAN if score else np.zeros_like(SCAN)
    return result


def row_of(*clips, frame_rate=25):
    """Each clip is a list of counts or (count, score) pairs. Without a frame rate they are stills."""
    group = Group("sow", PIPELINE)
    for position, clip in enumerate(clips):
        for number, frame in enumerate(clip):
            result = result_of(*frame) if isinstance(frame, tuple) else result_of(frame)
            if frame_rate:
                result.name, result.frame, result.clip = f"{position}.mp4", number, Clip(len(clip), frame_rate)
            else:
                result.name = f"{number}.png"
            group.add(result)
    return group.row()


@pytest.mark.parametrize(
    ("clips", "frame_rate", "count"),
    [
        ([[0] * 70 + [1] * 20], 25, 1),
        ([[0] * 300 + [2] * 5 + [0] * 300], 30, 2),
        ([[0] * 200, [1] * 10], 25, 1),
        ([[0] * 70 + [1, 1, 0, 1, 0, 1, 1]], 25, 1),  # flicker
        ([[0] * 40 + [3] + [0] * 40], 25, 0),
        ([[1, 0, 0, 0, 0] * 20], 25, 0),
        ([[0] * 20 + [1, 1], [1, 1] + [0] * 20], 25, 0),  # a stretch does not run across clips
        ([[0] * 99 + [1] * 4 + [0] * 99], 60, 0),  # one of a slow scanner's frames, recorded four times
        ([[0] * 20 + [1, 1]], 5, 1),
        ([[2, 2]], 25, 2),
        ([[0, 1]], 25, 0),
        ([[3]], None, 3),
        ([[2, 0, 0, 0, 2]], None, 2),
        ([[0] * 70 + [1] * 20], None, 1),
        ([[0] * 9 + [1]], None, 0),
    ],
)
def test_an_unbroken_stretch_in_any_clip_decides(clips, frame_rate, count):
    row = row_of(*clips, frame_rate=frame_rate)
    assert (row["count"], row["found"]) == (count, count > 0)


@given(st.integers(0, 9), st.integers(2, 20), st.integers(0, 15), st.integers(0, 20))
def test_one_noisy_frame_does_not_change_a_steady_count(count, length, noise, position):
    counts = [count] * length
    counts.insert(position, noise)
    assert row_of(counts)["count"] == count


@pytest.mark.parametrize("suspicious", [(1, 0.9), (1, 0.4)])
def test_a_no_shows_the_most_suspicious_frame(suspicious):
    row = row_of([0, (1, 0.1), (1, 0.2)] * 3 + [suspicious] + [0] * 9)
    assert (row["found"], row["best_frame"]) == (False, 9)


BLACK = (0, 0)


@pytest.mark.parametrize(
    ("clips", "verdict"),
    [
        ([[0] * 30 + [1] * 5], "positive"),
        ([[BLACK] * 30 + [1] * 8], "positive"),
        ([[BLACK] * 9, [0] * 9, [1] * 9], "positive"),
        ([[0] * 15 + [1] + [0] * 15], "negative"),
        ([[BLACK] * 9, [0] * 9], "negative"),
        ([[0] * 15 + [1, 1, 1] + [0] * 15], "unsure"),
        ([[1, 0, 0, 0] * 6], "unsure"),
        ([[(1, 0.51)] * 9], "unsure"),
        ([[0] * 9, [(1, 0.47)] * 9], "unsure"),
        ([[BLACK] * 18 + [0] * 12], "unsure"),
        ([[BLACK] * 30], "unusable"),
    ],
)
def test_verdicts(clips, verdict):
    assert row_of(*clips)["verdict"] == verdict


def test_confidence_grows_away_from_the_threshold():
    confidences = [row_of([(1, score)] * 4)["confidence"] for score in (0.05, 0.3, 0.45, 0.55, 0.6, 0.9)]
    assert confidences[:3] == sorted(confidences[:3], reverse=True) and confidences[3:] == sorted(confidences[3:])
    assert len(set(confidences)) == 6 and min(confidences) >= 0.5 and max(confidences) <= 1


def test_a_count_is_not_cut_off_at_max_boxes():
    assert result_of(450).count == 450

import numpy as np
import pytest

from iwax.explain import Timeline
from iwax.metrics import equal_error_rate, frame_eer


@pytest.mark.parametrize("n_parts", [1, 8, 32])
def test_it_matches_coarsening_by_hand(n_parts):
    rng = np.random.default_rng(0)
    spans, timelines, labels, highest = [], [], [], []
    for n_frames in rng.integers(150, 400, 20):
        first, last = np.sort(rng.choice(n_frames, 2, replace=False))
        is_spoof = (first <= np.arange(n_frames)) & (np.arange(n_frames) < last)
        scores, has_speech = rng.normal(is_spoof), rng.random(n_frames) < 0.7
        spans.append([(0.02 * first, 0.02 * last)])
        timelines.append(Timeline(0.02 * np.arange(n_frames) + 0.01, scores, 0, has_speech))
        for start in range(0, n_frames - n_parts + 1, n_parts):
            if parts := [k for k in range(start, start + n_parts) if has_speech[k]]:
                labels.append(is_spoof[parts].any())
                highest.append(scores[parts].max())
    expected = equal_error_rate(labels, highest, pos_label=True)
    assert 0.05 < expected < 0.4
    assert frame_eer(spans, timelines, resolution=0.02 * n_parts) == pytest.approx(expected)


def test_overlapping_spans_are_one():
    timeline = Timeline(np.arange(6) + 0.5, np.array([0, 1, 1, 1, 0, 0]), 0)
    assert frame_eer([[(2, 3), (1, 4)]], [timeline], resolution=1) == 0


@pytest.mark.parametrize(
    ("spans", "resolution", "message"),
    [
        ([[(0, 1)]], 0.025, "multiple of 0.01"),
        ([[(0, 1)], []], 0.16, "for each timeline"),
        ([[(2, 1)]], 0.16, r"spans\[0\] must be pairs"),
        ([(0, 1)], 0.16, r"spans\[0\] must be pairs"),
        ([[]], 0.16, "both spoofed and genuine"),
    ],
)
def test_bad_arguments(spans, resolution, message):
    with pytest.raises(ValueError, match=message):
        frame_eer(spans, [Timeline(np.arange(4) + 0.5, np.zeros(4), 0)], resolution=resolution)

import numpy as np
import pytest
from scipy import stats

from iwax.metrics import bootstrap_interval, min_adcf, paired_test, rank_sum_tests

QUICK = {"pos_label": "bonafide", "n_resamples": 200}


def simulate(seed, n_speakers=12, n_each=30):
    """Scores with a speaker effect, whose EER over all speakers is known."""
    rng = np.random.default_rng(seed)
    speakers = np.repeat(np.arange(n_speakers), 2 * n_each)
    is_spoof = np.arange(len(speakers)) % 2
    effects = rng.normal(0, 0.7, (n_speakers, 2))[speakers, is_spoof]
    scores = 1.5 - 3 * is_spoof + effects + rng.normal(size=len(speakers))
    return np.where(is_spoof, "spoof", "bonafide"), scores, speakers


@pytest.mark.filterwarnings("ignore:Tied scores")
def test_resampling_speakers_covers_the_true_eer_and_resampling_clips_does_not():
    true_eer, covered = stats.norm.cdf(-1.5 / np.hypot(1, 0.7)), []
    for seed in range(150):
        labels, scores, speakers = simulate(seed)
        choices = [speakers, range(len(labels))] if seed < 50 else [speakers]
        intervals = [bootstrap_interval(labels, scores, groups=g, **QUICK) for g in choices]
        covered.append([interval.low <= true_eer <= interval.high for interval in intervals])
    assert 0.9 <= np.mean([row[0] for row in covered]) < 1
    assert np.mean([row[1] for row in covered[:50]]) < 0.8


def test_row_order_does_not_matter():
    columns = simulate(0)
    order = np.random.default_rng(0).permutation(len(columns[0]))
    first, second = (
        bootstrap_interval(labels, scores, groups=speakers, **QUICK)
        for labels, scores, speakers in (columns, [column[order] for column in columns])
    )
    assert first == second


def test_resampling_attacks_still_varies_the_bona_fide_clips():
    labels = ["bonafide"] * 40 + ["spoof"] * 80
    scores = np.concatenate([np.linspace(-1, 3, 40), *[np.linspace(-3, 1, 20)] * 4])
    attacks = np.repeat(["-", "-", "A", "B", "C", "D"], 20)  # all four attacks score alike
    value, low, high = bootstrap_interval(labels, scores, groups=attacks, **QUICK)
    assert low < value == 0.25 < high


def test_any_metric_of_labels_and_scores():
    labels = np.tile(["target", "nontarget", "spoof"], 100)
    scores = np.random.default_rng(0).normal(2 * (labels == "target"))
    interval = bootstrap_interval(labels, scores, groups=np.arange(300) // 30, metric=min_adcf)
    assert interval.low < interval.value == min_adcf(labels, scores) < interval.high


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    labels, scores, speakers = simulate(0, n_each=100)
    better = scores + 0.3 * (labels == "bonafide")
    apart = [bootstrap_interval(labels, s, groups=speakers, **QUICK) for s in (better, scores)]
    paired = paired_test(labels, better, scores, groups=speakers, **QUICK)
    assert apart[0].high > apart[1].low
    assert paired.value == pytest.approx(apart[0].value - apart[1].value)
    assert paired.high < 0
    assert paired.p_value < 0.05
    assert paired_test(labels, scores, scores, groups=speakers, **QUICK) == (0, 0, 0, 1)


def test_equally_good_systems_are_rarely_told_apart():
    p_values = []
    for seed in range(40):
        labels, first, speakers = simulate(seed)
        second = simulate(seed + 1000)[1]
        p_values.append(paired_test(labels, first, second, groups=speakers, **QUICK).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


def test_one_group_is_refused():
    labels, scores, _ = simulate(0)
    with pytest.raises(ValueError, match="several speakers"):
        bootstrap_interval(labels, scores, groups=["-"] * len(labels), **QUICK)


def test_rank_sums_by_counting():
    runs = {"a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9, 10], "c": [4.5, 7, 7, 9, 20]}
    table = rank_sum_tests(runs).set_index(["first", "second"])
    # Of the 252 ways to split ten ranks, one is fully apart and one more is a swap away.
    assert table.loc["a", "b"].tolist() == pytest.approx([-5, 2 / 252, 6 / 252, 6 / 252])
    assert table.loc["a", "c"]["p_value"] == pytest.approx(4 / 252)
    assert table.loc["b", "c"]["p_corrected"] == 1
    assert rank_sum_tests(runs, baseline="a")["p_corrected"][0] == pytest.approx(4 / 252)
    assert rank_sum_tests({"a": [1, 2, 3], "b": [4, 5, 6]})["p_attainable"][0] == 0.1
    with pytest.raises(ValueError, match="two runs or more"):
        rank_sum_tests({"a": [1], "b": [2]})

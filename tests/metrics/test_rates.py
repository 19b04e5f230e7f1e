"""Every metric against a search that counts the errors at each threshold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from iwax import metrics
from iwax.metrics import Costs

pytestmark = pytest.mark.filterwarnings("ignore:Tied scores")
SCORES = st.lists(st.integers(-6, 6).map(lambda n: n / 2), min_size=1, max_size=20).map(np.array)
LABELS = ["bonafide", "spoof", "bonafide", "spoof"]


def accepted(*classes):
    thresholds = [-np.inf, *np.unique(np.concatenate(classes))]
    return np.array([[np.mean(scores > t) for t in thresholds] for scores in classes])


def shuffled(**classes):
    labels = np.repeat(list(classes), [len(scores) for scores in classes.values()])
    order = np.random.default_rng(0).permutation(len(labels))
    return labels[order], np.concatenate(list(classes.values()))[order]


@given(SCORES, SCORES)
def test_countermeasure_metrics(bonafide, spoof):
    labels, scores = shuffled(bonafide=bonafide, spoof=spoof)
    kept, false_accept = accepted(bonafide, spoof)
    gaps = np.abs(1 - kept - false_accept)
    costs = Costs(p_spoof=0.2, c_miss=2, c_fa_spoof=3)
    line = np.log(0.6 / 1.6)
    weights = np.where(labels == "bonafide", 1 / len(bonafide), 1 / len(spoof))
    entropy = log_loss(labels == "bonafide", 1 / (1 + np.exp(-scores)), sample_weight=weights)
    expected = {
        "min_dcf": (1.6 * (1 - kept) + 0.6 * false_accept).min() / 0.6,
        "act_dcf": (1.6 * np.mean(bonafide < line) + 0.6 * np.mean(spoof >= line)) / 0.6,
        "cllr": entropy / np.log(2),
    }
    found = metrics.countermeasure_metrics(labels, scores, pos_label="bonafide", costs=costs)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    candidates = ((1 - kept + false_accept) / 2)[gaps < gaps.min() + 1e-12]
    assert np.isclose(found["eer"], candidates).any()

    # Neither the rows' order, nor the direction, nor the function used may change a digit.
    turned = labels[::-1], -scores[::-1]
    assert metrics.countermeasure_metrics(*turned, pos_label="spoof", costs=costs) == found
    assert metrics.equal_error_rate(*turned, pos_label="spoof") == found["eer"]
    assert metrics.cllr(*turned, pos_label="spoof") == found["cllr"]
    for cost in (metrics.min_dcf, metrics.act_dcf):
        numbered = cost(turned[0] == "spoof", turned[1], pos_label=1, spoof_label=1, costs=costs)
        assert numbered == found[cost.__name__]


@given(SCORES, SCORES, SCORES)
def test_sasv_metrics(target, nontarget, spoof):
    labels, scores = shuffled(target=target, nontarget=nontarget, spoof=spoof)
    kept, others, spoofs = accepted(target, nontarget, spoof)
    expected = (0.9 * (1 - kept) + 0.5 * others + spoofs).min() / 0.9
    assert metrics.min_adcf(labels, scores, costs="adcf_package") == pytest.approx(expected)
    found = metrics.sasv_metrics(labels, scores)
    for name, left_out in [("sv", "spoof"), ("spf", "nontarget"), ("sasv", "")]:
        pair = labels[labels != left_out] == "target", scores[labels != left_out]
        assert found[f"{name}_eer"] == metrics.equal_error_rate(*pair, pos_label=True)


@pytest.mark.parametrize("seed", range(10))
def test_tandem_eer_matches_the_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(["target", "nontarget", "spoof"], [53, 67, 71])
    asv = rng.normal(np.repeat([2, 0, 1.5], [53, 67, 71]))
    cm = rng.normal(2 * (labels != "spoof"))
    passed, slipped = accepted(cm[labels != "spoof"], cm[labels == "spoof"])
    candidates = []
    for kept, others, spoofs in accepted(*np.split(asv, [53, 120])).T:
        if 1 - kept < (others + spoofs) / 2 and spoofs:
            j = np.abs(1 - passed * kept - (passed * others + slipped * spoofs) / 2).argmin()
            candidates.append((abs(others / spoofs - slipped[j] / passed[j]), spoofs * slipped[j]))
    found = metrics.sasv_metrics(labels, asv + cm, cm_score=cm, asv_score=asv)
    assert found["teer"] == pytest.approx(min(candidates)[1])


def test_a_reversed_verifier_has_no_tdcf():
    with pytest.raises(ValueError, match="t-DCF is undefined"):
        metrics.tandem_metrics(
            LABELS,
            [1, 0, 1, 0],
            pos_label="bonafide",
            asv_true=["target"] * 20 + ["nontarget", "spoof"],
            asv_score=[*range(20), 50, 50],
        )


def test_constant_scores_are_chance_and_say_so():
    labels, scores = LABELS * 10, np.zeros(40)
    with pytest.warns(UserWarning, match="0.0% misses and 100.0% false accepts"):
        assert metrics.equal_error_rate(labels, scores, pos_label="spoof") == 0.5
    assert metrics.equal_error_rate(labels, scores, pos_label="spoof", interpolate=True) == 0.5
    assert metrics.equal_error_rate(labels, scores, pos_label="spoof", ties="official") == 1


def test_breakdowns():
    labels = ["bonafide"] * 2 + ["spoof"] * 3
    scores, options = [1, 5, 0, 3, 9], {"pos_label": "bonafide"}
    attacks = [None, np.nan, "A01", "A01", "A02"]
    by_attack = metrics.eer_by_attack(labels, scores, attacks, **options)
    assert by_attack.T.to_dict("list") == {"A01": [0.5, 2, 2], "A02": [1, 2, 1]}
    by_codec = metrics.eer_by_condition(labels, scores, ["gsm", "mp3"] * 2 + ["ogg"], **options)
    np.testing.assert_array_equal(by_codec, [[0, 1, 1], [0, 1, 1], [np.nan, 0, 1]])
    with pytest.raises(ValueError, match="eer_by_attack"):
        metrics.eer_by_condition(labels, scores, ["-", "-", "A", "A", "B"], **options)


@pytest.mark.parametrize("model", [LogisticRegression(), RandomForestClassifier(5, random_state=0)])
@pytest.mark.parametrize("names", [("bonafide", "spoof"), ("real", "fake"), (1, 0), (False, True)])
def test_the_scorer_asks_the_estimator(model, names):
    X, y = np.arange(20.0)[:, None], np.repeat(names, 10)
    assert metrics.eer_scorer(model.fit(X, y), X, y) == 0
    assert metrics.eer_scorer(model, X, y[::-1]) == -1


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        (LABELS, [0, np.nan, 1, np.inf], "2 of the 4 .* NaN or infinite, such as nan in row 1"),
        (LABELS, np.eye(4)[:, :2], r"shape \(4,\)"),
        (["spoof"] * 4, range(4), "two classes.*4 of 'spoof'"),
        (["spoof", "Spoof"] * 2, range(4), "only spoof"),
        (["bonafide", "spoof", "spoof", "spof"], range(4), "2 of 'spoof', 1 of 'spof'"),
        (["bonafide", "spoof", None, "spoof"], range(4), "1 of the 4 .* missing"),
        ([0, 1, 0, 1], range(4), "pos_label='spoof'"),
        ([], [], "no trials"),
    ],
)
def test_bad_input_gives_counts_and_an_example(container, labels, scores, message):
    with pytest.raises(ValueError, match=message):
        metrics.equal_error_rate(container(labels), scores, pos_label="spoof")


def test_costs_never_guess():
    with pytest.raises(ValueError, match="spoof_label"):
        metrics.min_dcf([0, 1], [0, 1], pos_label=1)
    with pytest.raises(ValueError, match="1 of 'impostor'"):
        metrics.min_adcf(["target", "impostor", "spoof"], [0, 1, 2])
    with pytest.raises(ValueError, match="costs must be one of"):
        metrics.min_dcf(LABELS, range(4), pos_label="spoof", costs="2030")
    with pytest.raises(ValueError, match="room for targets"):
        Costs(p_spoof=0.6, p_nontarget=0.4)

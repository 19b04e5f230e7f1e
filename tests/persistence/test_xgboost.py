"""XGBoost 3.0 reads a later release's base score as 0.5, which only unbalanced classes reveal."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logit

import iwax


def sum_of_leaves(booster, X):
    """Walk the trees by hand. The base score has no part in this."""
    totals = np.zeros(len(X))
    for tree in map(json.loads, booster.get_dump(dump_format="json")):
        for row, values in enumerate(X):
            node = tree
            while "leaf" not in node:
                is_below = values[int(node["split"][1:])] < np.float32(node["split_condition"])
                children = {child["nodeid"]: child for child in node["children"]}
                node = children[node["yes" if is_below else "no"]]
            totals[row] += node["leaf"]
    return totals


def test_a_saved_model_starts_from_the_prior_of_its_classes(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    y = np.where(X[:, 0].argsort().argsort() < 20, "bonafide", "spoof")
    iwax.save(iwax.IWAXClassifier(n_estimators=5).fit(X, y), tmp_path)
    model = iwax.load(tmp_path)
    expected = logit(0.9) + sum_of_leaves(model.booster_.native, X)
    assert model.decision_function(X) == pytest.approx(expected, abs=1e-4)


def test_a_model_that_xgboost_3_2_saved_starts_from_the_prior_of_its_classes():
    model = iwax.load(Path(__file__).parents[1] / "data/format_2/unbalanced/mean_readout")[-1]
    X = np.random.default_rng(0).normal(size=(20, 8)).astype(np.float32)
    expected = logit(0.25) + sum_of_leaves(model.booster_.native, X)
    assert model.decision_function(X) == pytest.approx(expected, abs=1e-4)

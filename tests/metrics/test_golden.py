"""The values that the official scorers give."""

import json

import numpy as np
import pytest

from iwax import metrics
from iwax.datasets import read_scores

pytestmark = pytest.mark.filterwarnings("ignore:Tied scores")
RULES = pytest.mark.parametrize(
    ("ties", "key"), [("correct", "expected"), ("official", "official")]
)


@pytest.fixture(scope="module")
def golden(real_data):
    return json.loads((real_data / "metrics" / "expected.json").read_text())


def with_both_presets(compute):
    found = dict(compute("asvspoof5"))
    if "min_adcf" in found:
        found["min_adcf_asvspoof5"] = found["min_adcf"]
        found["min_adcf_package"] = compute("adcf_package")["min_adcf"]
    return found


def assert_reproduced(found, case, key):
    # The official Cllr can overflow, and its two-stage t-EER is only a shortcut.
    wanted = {name: value for name, value in case[key].items() if name != "teer_two_stage"}
    wanted = {name: case["expected"][name] if v == "inf" else v for name, v in wanted.items()}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)


@RULES
def test_score_files(real_data, golden, ties, key):
    assert len(golden["cases"]) == 8
    for case in golden["cases"].values():
        files = {role: real_data / "metrics" / name for role, name in case["files"].items()}

        def run(costs="asvspoof5", files=files):
            scores, asv = files.get("scores", files.get("cm")), files.get("asv")
            return metrics.evaluate(
                scores, files.get("keys"), asv_score_file=asv, costs=costs, ties=ties
            )

        report, found = run(), with_both_presets(lambda costs: run(costs).metrics)
        if "asv" in files:
            found |= {f"eer_{name}": eer for name, eer in report.eer_by("attack")["eer"].items()}
            counts = read_scores(files["asv"])["trial"].value_counts().add_prefix("asv_")
            assert report.counts | counts.to_dict() == case["counts"]
            assert "1.060%" in str(report)
            assert "0.0335" in str(report)
        else:
            assert report.counts == case["counts"]
        assert_reproduced(found, case, key)


@RULES
def test_inline_cases(golden, ties, key):
    for case in golden["inline"].values():
        labels = [label for label, scores in case["scores"].items() for _ in scores]
        scores = np.concatenate(list(case["scores"].values()))
        if "target" in labels:
            found = with_both_presets(
                lambda costs, y=labels, s=scores: metrics.sasv_metrics(y, s, costs=costs, ties=ties)
            )
            assert_reproduced(found, case, key)
            continue
        for pos_label, turned in [("bonafide", scores), ("spoof", -scores)]:
            found = metrics.countermeasure_metrics(labels, turned, pos_label=pos_label, ties=ties)
            assert_reproduced(found, case, key)
            curve = metrics.det_curve(labels, turned, pos_label=pos_label, ties=ties)
            wanted = case["det" if ties == "correct" else "det_official"]
            np.testing.assert_allclose(curve, list(wanted.values()), atol=1e-9)


def test_macro_adcf(golden):
    ours, board = golden["macro_adcf"].values()
    values = [golden["cases"][name]["expected"][ours["metric"]] for name in ours["cases"]]
    assert metrics.macro_adcf(values) == pytest.approx(ours["unweighted"], abs=1e-9)
    assert metrics.macro_adcf(values, ours["weights"]) == pytest.approx(ours["weighted"], abs=1e-9)
    weights = dict(zip(board["subsets"][::-1], board["weights"][::-1], strict=True))
    for row in board["rows"].values():
        macro = metrics.macro_adcf(dict(zip(board["subsets"], row["adcf"], strict=True)), weights)
        assert macro == pytest.approx(row["published_macro"], abs=board["tolerance"])

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.stats import ttest_ind

from iwax import FineTune, W2V2Extractor
from iwax.datasets import Corpus
from iwax.detectors import AASISTDetector
from iwax.metrics import eer_scorer, equal_error_rate
from iwax.study import experiment, run_study
from iwax.study.comparison import Comparison

QUICK = {"boosting": {"n_estimators": 10}, "bands": [(0, 128), (128, 4096)]}


@pytest.fixture(scope="module")
def splits(corpus):
    return corpus[:32], corpus[32:46], corpus[46:]


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    full = Comparison._resampling
    monkeypatch.setattr(Comparison, "_resampling", lambda *a: full(*a) | {"n_resamples": 30})


def test_the_tables_match_plain_xgboost(splits, extractor, forward_passes, tmp_path):
    study = run_study(*splits, extractor=extractor, **QUICK)
    assert sum(forward_passes) == 60 * 3  # each clip once whole, and once in each band

    train, dev, _ = splits
    middle = [extractor.transform(part.paths).read_out(0.5) for part in (train, dev)]
    oracle = xgboost.XGBClassifier(n_estimators=10, max_depth=7, learning_rate=0.1)
    oracle.fit(middle[0], train.labels == "spoof")
    scores = oracle.predict(middle[1], output_margin=True)
    readouts = study.readouts.set_index(["system", "split"])
    assert readouts["eer"]["T/2", "dev"] == equal_error_rate(dev.labels, scores, pos_label="spoof")
    f_scores = study.channels.set_index("channel")["T/2"]
    assert {f"f{c}": n for c, n in f_scores.items() if n} == oracle.get_booster().get_fscore()

    assert len(readouts) == 4 * 2
    assert ((readouts["low"] <= readouts["eer"]) & (readouts["eer"] <= readouts["high"])).all()
    assert readouts["std"].max() > 0
    names = [f"channel {channel}" for channel in study.channels["channel"][:3]]
    assert study.trajectories["system"].unique().tolist() == [*names, "combined"]
    assert study.temporal.shape == (201, 5)
    bands = study.bands.groupby(["low_hz", "high_hz"])["eer"].mean()
    assert bands[128, 4096] < bands[0, 128]
    assert study.bands["top30_overlap"][0] == (f_scores > 0).sum()
    assert len(study.rank_sums) == 2 * 2 * 3
    assert "too few for any" not in str(study)
    assert "not fine-tuned" in str(study)

    study.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "readouts.csv"), study.readouts)
    assert (tmp_path / "study.png").stat().st_size > 10_000


def test_the_ablation_is_a_t_test_of_the_repeats(splits, extractor, monkeypatch):
    seen = []
    monkeypatch.setattr(experiment, "ttest_ind", lambda *a, **k: seen.append(a) or ttest_ind(*a))
    study = run_study(*splits[:2], extractor=extractor, **QUICK | {"bands": None, "n_repeats": 3})
    assert study.ablation["system"].tolist() == ["XGBoost", "LightGBM"]
    assert study.ablation["mean"].tolist() == pytest.approx(np.mean(seen[0], axis=1))
    assert "3 repeats are too few" in str(study)


def test_a_tuned_front_end_brings_its_back_end(splits, checkpoint, monkeypatch):
    monkeypatch.setattr(experiment, "find_spec", lambda name: None)
    (train, dev, _), recipe = splits, FineTune(epochs=1, batch_size=8, encoder="projected")
    tuned = W2V2Extractor(checkpoint, n_layers=1, finetune=recipe, precision="float32")
    tuned.fit(train.paths, train.labels)
    nameless = Corpus(dev.table.drop(columns="speaker"))
    study = run_study(train, nameless, extractor=tuned, **QUICK | {"bands": None, "n_repeats": 0})
    eer = -eer_scorer(AASISTDetector.from_extractor(tuned), dev.paths, dev.labels)
    assert study.readouts.iloc[-1][["system", "eer"]].tolist() == ["w2v2-AASIST", eer]
    assert set(study.paired["second"]) == {"w2v2-AASIST"}
    assert "pip install lightgbm" in str(study)
    assert "resample clips" in str(study)
    assert study.plot().axes[0].get_xlabel().endswith("over clips")
    with pytest.raises(ValueError, match="was tuned on them"):
        run_study(dev, train, extractor=tuned)


def test_the_papers_bands():
    assert len(experiment.PAPER_BANDS) == 15
    assert {(0, 64), (0, 128), (64, 128), (64, 8000), (128, 256)} < set(experiment.PAPER_BANDS)


def test_bad_arguments_are_refused_before_any_work(splits):
    with pytest.raises(TypeError, match="dev must be a corpus"):
        run_study(splits[0], splits[1].paths)
    with pytest.raises(ValueError, match="bands must be"):
        run_study(*splits, bands=[(9, 1)])
    with pytest.raises(TypeError, match="extractor must be"):
        run_study(*splits, extractor="xls-r")

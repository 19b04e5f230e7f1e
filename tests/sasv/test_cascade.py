from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import iwax
from iwax.datasets import Trials, read_scores
from iwax.metrics import Costs, min_adcf, sasv_metrics
from iwax.sasv import PrecomputedEmbedder, SASVCascade, SASVGate, SpeakerVerifier

LABELS = np.repeat(["target", "nontarget", "spoof"], 25)
SCORES = np.random.default_rng(0).normal(np.repeat([[2, 2], [2, 0], [0, 1.5]], 25, 0)).round(1)


def cost(accepted):
    wrong = accepted != (LABELS == "target")
    return wrong.reshape(3, -1).mean(1) @ Costs().trial_weights


def test_min_adcf_thresholds_are_the_best_pair():
    gate = SASVGate(cm_pos_label="bonafide", thresholds="min_adcf").fit(SCORES, LABELS)
    best = min(cost((pair <= SCORES).all(1)) for pair in product(*SCORES.T))
    assert cost(gate.predict(SCORES) == "target") == pytest.approx(best)


def test_eer_thresholds_balance_each_systems_errors():
    gate = SASVGate(cm_pos_label="spoof").fit(SCORES * [-1, 1], LABELS)
    verdicts, scores = gate.predict(SCORES * [-1, 1]), gate.decision_function(SCORES * [-1, 1])
    rejected = verdicts == "spoof"
    assert rejected[:50].mean() == pytest.approx(1 - rejected[50:].mean(), abs=0.05)
    passed = SCORES[:, 1] >= gate.asv_threshold_
    assert 1 - passed[:25].mean() == pytest.approx(passed[25:50].mean(), abs=0.05)
    assert ((verdicts == "target") == (passed & ~rejected)).all()
    assert (scores[~rejected] == SCORES[~rejected, 1]).all()
    assert scores[rejected].max() == scores[rejected].min() < scores[~rejected].min()


@pytest.mark.parametrize("thresholds", ["eer", "min_adcf"])
def test_the_gate_on_real_scores(real_data, thresholds):
    table = read_real(real_data)
    half = table["speaker"].isin(np.unique(table["speaker"])[::2])
    costs = []
    for fitted, tested in [(table[half], table[~half]), (table[~half], table[half])]:
        gate = SASVGate(cm_pos_label="bonafide", thresholds=thresholds)
        gate.fit(fitted[["score", "asv_score"]], fitted["trial"])
        scores = gate.decision_function(tested[["score", "asv_score"]])
        costs.append(min_adcf(tested["trial"], scores))
    assert np.mean(costs) <= 0.03 < 0.3 < min_adcf(table["trial"], table["asv_score"])


def read_real(real_data):
    scores, key = (
        real_data / f"metrics/sasv_dev_real.{kind}.tsv.gz" for kind in ("scores", "keys")
    )
    labels = pd.read_csv(key, sep="\t").rename(columns={"spk": "speaker", "filename": "id"})
    return read_scores(scores).merge(labels).rename(columns={"asv-label": "trial"})


@pytest.fixture(scope="module")
def trials(corpus):
    """Every clip against its own speaker, and the genuine ones against another too."""
    own = corpus.table[20:].assign(trial=lambda t: t["label"].replace("bonafide", "target"))
    other = own[own["trial"] == "target"].assign(trial="nontarget")
    other["speaker"] = np.roll(other["speaker"], 1)
    enrolment = {clip.speaker: [clip.path] for clip in corpus[:20:2]}
    return Trials(pd.concat([own, other], ignore_index=True), enrolment=enrolment)


@pytest.fixture
def cascade(pipeline, corpus, trials):
    """Its embedder knows the speaker and is deaf to spoofing."""
    voices = np.eye(10)[pd.factorize(corpus.speakers)[0]]
    noise = np.random.default_rng(0).normal(0, 0.05, voices.shape)
    verifier = SpeakerVerifier(PrecomputedEmbedder(corpus.paths, voices + noise))
    return SASVCascade(pipeline, verifier).fit(trials)


def test_each_rejection_has_its_reason(cascade, trials, forward_passes):
    decisions = cascade.decide(trials)
    assert sum(forward_passes) == 40
    assert decisions["reason"].replace("", "target").tolist() == trials.labels.tolist()
    assert (decisions["accepted"] == (trials.labels == "target")).all()
    assert sasv_metrics(trials.labels, decisions["asv_score"])["spf_eer"] > 0.25
    assert sasv_metrics(trials.labels, cascade.decision_function(trials))["min_adcf"] == 0


def test_track_2_files(cascade, trials, tmp_path):
    decisions = cascade.write_scores(tmp_path / "scores.tsv", trials)
    written = read_scores(tmp_path / "scores.tsv")[["score", "asv_score", "sasv_score"]]
    np.testing.assert_allclose(written, decisions[["cm_score", "asv_score", "sasv_score"]])


def test_enrolments_survive_saving_and_refitting(cascade, trials, corpus, tmp_path):
    cascade.enrol({"ann": corpus.paths[:1]}).fit(trials)
    iwax.save(cascade, tmp_path)
    clips = corpus.paths[[20, 21, 22]]
    loaded = iwax.load(tmp_path)
    assert loaded.predict(clips, speakers="ann").tolist() == ["target", "spoof", "nontarget"]
    pd.testing.assert_frame_equal(loaded.decide(trials), cascade.decide(trials))
    assert not hasattr(cascade.verifier, "enrolled_speakers_")
    assert clone(cascade).countermeasure is cascade.countermeasure
    with pytest.raises(ValueError, match="enrol again"):
        cascade.set_params(verifier__embedders=np.ones)


def test_trials_without_spoofs_are_refused(cascade, trials):
    with pytest.raises(ValueError, match="no spoof trials"):
        cascade.fit(trials[trials.labels != "spoof"])

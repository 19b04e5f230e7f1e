import io
import shutil

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from iwax.audio import as_audio
from iwax.calibration import LLRCalibrator
from iwax.datasets import Corpus, make_spoofing_corpus
from iwax.detection import Detector
from iwax.metrics import Costs, bootstrap_interval
from iwax.model_selection import SpeakerKFold
from iwax.plots import CrossCorpusDisplay
from iwax.study import cross_corpus

CLEAN = {"conditions": {"clean": []}, "n_resamples": 20}
BANDS = {"low": (2200, 3400), "high": (5000, 7000)}


class BandShares(TransformerMixin, BaseEstimator):
    """The log peak-to-mean ratio of the spectrum in each band, which a buzz raises."""

    def fit(self, X, y=None, groups=None):
        self.groups_, self.n_read_ = groups, 0
        return self

    def transform(self, X):
        self.n_read_ += len(X)
        rows = []
        for clip in as_audio(X).waveforms():
            power = np.abs(np.fft.rfft(clip, 16_000)) ** 2
            rows.append([power[a:b].max() / power[a:b].mean() for a, b in BANDS.values()])
        return np.log(rows)


def detector(head=None):
    return make_pipeline(BandShares(), StandardScaler(), head or LogisticRegression())


def halves(band, seed, strength=10):
    corpus = make_spoofing_corpus(
        64, band=band, span=0.4, duration=0.5, strength=strength, n_speakers=8, random_state=seed
    )
    is_first = np.isin(corpus.speakers, np.unique(corpus.speakers)[:4])
    return corpus[is_first], corpus[~is_first]


@pytest.fixture(scope="module")
def hard():
    """A training set and a test set on which a detector errs."""
    return halves(BANDS["low"], 2, strength=1.5)


@pytest.fixture(scope="module")
def result():
    low, high = halves(BANDS["low"], 0), halves(BANDS["high"], 1)
    genuine = high[1][high[1].labels == "bonafide"]
    return cross_corpus(
        detector(),
        train={"low": low[0], "both": Corpus.concat({"low": low[0], "high": high[0]})},
        test={"low": low[1], "high": high[1], "genuine": genuine},
        n_resamples=20,
    )


def test_the_table_finds_what_was_planted(result):
    eer = result.table.set_index(["train", "test", "condition"])["eer"]
    assert len(eer) == 2 * 3 * 6
    assert eer["low", "low", "clean"] < 0.1
    assert eer["both", "low", "telephone"] < 0.1
    assert eer["both", "high", "clean"] < 0.1
    assert eer["both", "high", "telephone"] > 0.25  # the buzz lies above the telephone band
    misses = result.table.set_index(["train", "test", "condition"])["misses"]
    assert misses["low", "high", "clean"] > 0.8


def test_one_class_gives_one_rate_and_says_so(result):
    genuine, high = (result.table.query(f"test == '{name}'") for name in ("genuine", "high"))
    assert genuine[["eer", "low", "high", "misses"]].isna().all(axis=None)
    assert genuine["false_accusations"].tolist() == high["false_accusations"].tolist()
    assert "genuine: no EER, as all its clips are bonafide." in str(result)
    assert "nan" not in str(result)


@pytest.mark.parametrize("words", [("bonafide", "spoof"), ("real", "fake")])
@pytest.mark.parametrize("kind", ["margins", "probabilities", "calibrated", "threshold"])
def test_errors_are_those_of_predict(hard, words, kind):
    train, test = hard
    labels = np.where(train.labels == "bonafide", *words)
    heads = {
        "probabilities": GaussianNB(),
        "threshold": FixedThresholdClassifier(LogisticRegression(), threshold=0.7),
    }
    model = inner = detector(heads.get(kind)).fit(train.paths, labels)
    if kind == "calibrated":
        model = LLRCalibrator(inner, costs=Costs(p_spoof=0.03)).fit(train.paths, labels)
    inner[0].n_read_ = 0
    row = cross_corpus(model, test=test, **CLEAN).table.iloc[0]
    assert inner[0].n_read_ == len(test) * (2 if kind == "threshold" else 1)
    called, is_spoof = model.predict(test.paths) == words[1], test.labels == "spoof"
    assert 0 < called.mean() < 1
    assert row["false_accusations"] == called[~is_spoof].mean()
    assert row["misses"] == (~called[is_spoof]).mean()
    assert 0 < row["eer"] < 0.5


@pytest.mark.parametrize(
    ("rename", "groups", "over"),
    [
        ("speaker", None, "speaker"),
        ("source", None, "source"),
        ("session", "session", "session"),
        ("session", None, "clip"),
    ],
)
def test_intervals_and_fits_use_the_groups(hard, rename, groups, over):
    train, test = (Corpus(corpus.table.rename(columns={"speaker": rename})) for corpus in hard)
    with config_context(enable_metadata_routing=rename == "source"):
        result = cross_corpus(detector(), train=train, test=test, groups=groups, **CLEAN)
    row, model = result.table.iloc[0], result.estimators["corpus"]
    assert row["interval_over"] == over
    if over == "clip":
        assert model[0].groups_ is None
        assert "too narrow" in row["note"]
    else:
        assert model[0].groups_.tolist() == [f"{over} {name}" for name in hard[0].speakers]
        scores = model.decision_function(test.paths)
        assert tuple(row[["eer", "low", "high"]]) == bootstrap_interval(
            test.labels, scores, groups=hard[1].speakers, pos_label="spoof", n_resamples=20
        )


@pytest.mark.parametrize("classes", [["bonafide", "spoof"], ["fake", "real"]])
def test_a_clip_without_speech_is_no_false_accusation(hard, classes):
    class FindsNoSpeech(Detector):
        def fit(self):
            self.classes_, self.speech_only_ = np.array(classes), True
            return self

        def decision_function(self, X):
            return np.zeros(len(X))

    model, genuine = FindsNoSpeech().fit(), hard[1][hard[1].labels == "bonafide"]
    assert set(model.predict(genuine.paths)) <= {"bonafide", "real"}
    table = cross_corpus(model, test=genuine, conditions={"clean": []}).table
    assert table["false_accusations"].tolist() == [0]


def test_one_source_for_each_class_cannot_be_resampled(hard):
    test = Corpus(hard[1].table.assign(speaker="-", source=hard[1].labels))
    table = cross_corpus(detector(), train=hard[0], test=test, **CLEAN).table
    assert table["interval_over"].tolist() == ["clip"]


@pytest.mark.parametrize("cv", [2, SpeakerKFold(2)])
@pytest.mark.filterwarnings("error:The groups parameter")
def test_a_search_gets_the_groups_too(hard, cv):
    search = GridSearchCV(detector(), {"logisticregression__C": [1]}, cv=cv)
    fitted = cross_corpus(search, train={"a": hard[0]}, test=hard[1], **CLEAN).estimators["a"]
    assert len(set(fitted.best_estimator_[0].groups_)) == 4
    assert not hasattr(search, "best_estimator_")


def test_the_library_s_own_pipeline(pipeline, hard):
    table = cross_corpus(clone(pipeline), train=hard[0], test=hard[1], **CLEAN).table
    assert table[["n_bonafide", "n_spoof"]].to_numpy().tolist() == [[16, 16]]


def test_a_training_clip_is_refused_under_any_name(hard, tmp_path):
    train, test = hard
    paths = [shutil.copy(train.paths[3], tmp_path / "new.flac"), *test.paths[1:]]
    leaking = {"dev": Corpus(test.table.assign(path=[*map(str, paths)]))}
    frozen = FrozenEstimator(detector().fit(train.paths, train.labels))
    for estimator in (detector(), frozen):
        with pytest.raises(ValueError, match=r"1 of the 32 clips of the test set 'dev'.*new\.flac"):
            cross_corpus(estimator, train=train, test=leaking)
    assert cross_corpus(frozen, train=train, test=test, **CLEAN).estimators["generated"] is frozen


def test_bad_arguments_are_named(hard):
    train, test = hard
    for options, error, message in [
        ({"train": None}, NotFittedError, "pass train"),
        ({"train": train[train.labels == "spoof"]}, ValueError, "needs bonafide and spoof"),
        ({"test": test[:0]}, ValueError, "needs bonafide or spoof"),
        ({"test": [test, test]}, ValueError, "repeat a name"),
        ({"groups": "speakr"}, ValueError, "'speakr'"),
        ({"conditions": ["clean"]}, TypeError, "must be a dict"),
    ]:
        with pytest.raises(error, match=message):
            cross_corpus(detector(), **{"train": train, "test": test} | options)


@pytest.mark.parametrize("metric", ["eer", "false_accusations", "misses"])
def test_the_display_draws_the_table(result, metric):
    table = result.table.replace({"both": r"_$\bad$", "high": r"$\worse$", "clean": r"$\x$"})
    display = CrossCorpusDisplay(table=table).plot(metric=metric)
    display.figure_.savefig(io.BytesIO())  # names read as mathematics would raise here
    rows = table[table["train"] == "low"].dropna(subset=metric)
    rates, places = display.errorbars_["low"].lines[0].get_data()
    np.testing.assert_allclose(rates.astype(float), 100 * rows[metric])
    ticks = {tick.get_position()[1]: tick.get_text() for tick in display.ax_.get_yticklabels()}
    assert [ticks[round(place)].replace(r"\$", "$") for place in places] == list(rows["condition"])
    heading = "genuine" if metric == "false_accusations" else "genuine: only bona fide"
    assert display.ax_.texts[-1].get_text() == heading
    assert len(display.ax_.get_legend().get_texts()) == 2

import numpy as np
import pytest
from sklearn.base import BaseEstimator

from iwax import SincBandFilter, load_audio
from iwax.datasets import load_corpus
from iwax.explain import audit


def pause_first(clip):
    return np.append(np.zeros(8000), clip[8000:])


def planted(corpus, change):
    clips = [load_audio(path) for path in corpus.paths]
    return [change(clip) if row % 2 else clip for row, clip in enumerate(clips)]


def test_a_balanced_corpus_passes(corpus):
    report = audit(corpus.paths[:40], corpus.labels[:40])
    assert report.shortcuts == []
    assert "none found" in str(report)


@pytest.mark.parametrize(
    ("cue", "change"),
    [
        ("silence", pause_first),
        ("duration", lambda clip: clip[:60_000]),
        ("loudness", lambda clip: clip / 10),
        ("bandwidth", SincBandFilter(0, 6000)),
    ],
)
def test_each_planted_shortcut_is_found(corpus, cue, change):
    report = audit(planted(corpus, change), corpus.labels)
    assert {cue, "all"} <= set(report.shortcuts)
    assert report.table["eer"][cue] < 0.05


def test_trimming_exposes_a_model_that_listens_to_silence(corpus):
    class Pause(BaseEstimator):
        classes_ = np.array(["bonafide", "spoof"])

        def decision_function(self, X):
            return np.array([clip[-1] + 9 * (not clip[:4000].any()) for clip in X.waveforms()])

    report = audit(planted(corpus, pause_first), corpus.labels, Pause())
    assert report.model_eer == 0
    assert report.trimmed_eer > 0.3
    assert report.clips["leading_silence_s"][1] == 0.5


def test_asvspoof_2019_has_a_silence_shortcut(real_data):
    dev = load_corpus(real_data / "LA", "dev")
    assert "silence" in audit(dev.paths, dev.labels).shortcuts


def test_too_few_clips(corpus):
    with pytest.raises(ValueError, match="at least 10"):
        audit(corpus.paths[:8], corpus.labels[:8])

import numpy as np
import pytest
from scipy import signal

from iwax import Audio, load_audio
from iwax.datasets import make_spoofing_corpus
from iwax.metrics import equal_error_rate


def clips(n_clips=4, **settings):
    return np.asarray(Audio(make_spoofing_corpus(n_clips, **settings).paths))


def test_the_seed_decides():
    np.testing.assert_array_equal(clips(random_state=1), clips(random_state=1))
    assert not np.allclose(clips(random_state=1), clips(random_state=2), atol=0.01)


def test_the_artefact_lies_in_its_band_and_span_at_its_strength():
    clean, planted = (clips(band=(1000, 2000), span=(2, 3), strength=s) for s in (0, 0.5))
    np.testing.assert_array_equal(clean[0], planted[0])
    gain = planted[1, :30_000].std() / clean[1, :30_000].std()
    artefact = planted[1] / gain - clean[1]
    frequencies, times, power = signal.spectrogram(artefact, 16_000, "hann")
    inside = power[(frequencies >= 1000) & (frequencies <= 2000)][:, (times > 2) & (times < 3)]
    assert inside.sum() > 0.99 * power.sum()
    in_band = signal.sosfilt(
        signal.butter(20, [1000, 2000], "band", fs=16e3, output="sos"), clean[1]
    )
    assert artefact[32_000:48_000].std() / in_band.std() == pytest.approx(0.5, rel=0.05)


def test_the_classes_match_in_everything_else():
    corpus = make_spoofing_corpus(12, n_speakers=3, duration=2.5, strength=3)
    audio = np.array([load_audio(path) for path in corpus.paths])
    bonafide, spoof = corpus.labels == "bonafide", corpus.labels == "spoof"
    assert audio.shape == (12, 40_000)
    np.testing.assert_allclose(audio[bonafide].std(1), audio[spoof].std(1), rtol=1e-3)
    assert corpus.speakers[bonafide].tolist() == corpus.speakers[spoof].tolist()
    assert len(set(corpus.speakers)) == 3


def test_the_default_artefact_does_not_show_in_band_energy():
    spectra = np.abs(np.fft.rfft(clips(100)[:, 19_200:28_800])) ** 2
    energy = spectra[:, 1320:2280].sum(1) / spectra.sum(1)
    assert equal_error_rate([0, 1] * 50, energy, pos_label=1) > 0.25


def test_corpora_can_share_a_folder(tmp_path):
    for strength in (0, 1):
        make_spoofing_corpus(2, strength=strength, folder=tmp_path)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    "params", [{"band": (0, 9000)}, {"span": (3, 5)}, {"strength": -1}, {"n_clips": 1}]
)
def test_bad_settings_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make_spoofing_corpus(**params)

import librosa
import numpy as np
import pytest
import torch

from iwax import FineTune, Training, load_audio
from iwax.detectors import SpectrogramDetector
from iwax.nn.spectrogram import ARCHITECTURES, Centred, MelImage, SpectrogramNetwork

pytestmark = pytest.mark.usefixtures("torchaudio")


@pytest.mark.parametrize(
    ("architecture", "counts"),
    [
        ("cnn", [64_000_850, 16_128_850]),
        ("cnn_lstm", [4_369_746, 2_194_770]),
        ("cnn_lstm_perm", [6_946_722, 3_499_938]),
    ],
)
def test_parameter_counts(architecture, counts):
    with torch.device("meta"):
        networks = [SpectrogramNetwork(architecture, (128, 253), pool_stride=s) for s in (1, 2)]
    assert [sum(p.numel() for p in network.parameters()) for network in networks] == counts


def test_the_image_is_librosas(corpus):
    clip = load_audio(corpus.paths[0])
    mel = librosa.feature.melspectrogram(
        y=clip, sr=16_000, n_fft=1024, hop_length=256, power=1, pad_mode="reflect"
    )
    expected = 1 + librosa.amplitude_to_db(mel, ref=np.max, amin=1e-10) / 80
    image, silence = MelImage(128, 1024, 256, 80)(torch.tensor(np.stack([clip, 0 * clip])))
    np.testing.assert_allclose(image, expected, atol=1e-4)
    assert not silence.any()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_centring_folds_away(architecture):
    network = SpectrogramNetwork(architecture, (9, 13))
    names, images = network.state_dict().keys(), torch.rand(8, 9, 13)
    before, centred = network(images[4:]), Centred(network)
    centred(images[:4])
    during = centred(images[4:])
    assert not torch.allclose(before, during)
    torch.testing.assert_close(centred.finish()(images[4:]), during)
    assert network.state_dict().keys() == names


def test_its_own_settings_win_and_the_seed_repeats(corpus):
    def fit(seed):
        training = Training(epochs=9, random_state=5)
        model = SpectrogramDetector("cnn", epochs=2, random_state=seed, training=training, n_mels=8)
        return model.fit(corpus.paths[:10], corpus.labels[:10])

    first, again, other = (fit(seed) for seed in (5, None, 1))
    assert len(first.history_) == 2
    scores = [model.decision_function(corpus.paths[:3]) for model in (first, again, other)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert scores[0] != pytest.approx(scores[2], abs=1e-3)
    assert first.set_params(n_mels=99).decision_function(corpus.paths[:3]) == pytest.approx(
        scores[0]
    )


@pytest.mark.parametrize(
    "params", [{"architecture": "rnn"}, {"epochs": 0}, {"top_db": 0}, {"training": FineTune()}]
)
def test_bad_settings_are_named(params, corpus):
    with pytest.raises((ValueError, TypeError), match=next(iter(params))):
        SpectrogramDetector(**params).fit(corpus.paths, corpus.labels)

import hashlib
import http.server
import threading
import tracemalloc

import av
import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from iwax import Audio, load_audio
from iwax.audio import waveform

CODECS = {"wav": "pcm_s24le", "flac": "flac", "mp3": "libmp3lame", "m4a": "aac", "opus": "libopus"}


def tone(hz, rate, seconds=2.0):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(round(rate * seconds)) / rate)


def encode(path, channels, rate, **options):
    layout = ["mono", "stereo"][len(channels) - 1]
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(CODECS[path.suffix[1:]], rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32(channels), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def amplitude(samples, hz):
    middle = samples[8000:24000]
    return 2 * np.abs(np.fft.rfft(middle))[hz] / len(middle)


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [
        *[(suffix, rate) for suffix in CODECS for rate in (8_000, 48_000)],
        *[("wav", 96_000), ("flac", 96_000), ("mp3", 44_100), ("m4a", 22_050), ("wav", 16_000)],
    ],
)
def test_stereo_files_become_the_mean_of_their_channels_at_16_khz(tmp_path, suffix, rate):
    path = encode(tmp_path / f"голос 声 é%d.{suffix}", [tone(440, rate), tone(1000, rate)], rate)
    samples = load_audio(path)
    assert samples.dtype == np.float32
    assert samples.shape[0] == pytest.approx(32_000, abs=0 if suffix in {"wav", "flac"} else 2100)
    assert [amplitude(samples, hz) for hz in (440, 1000)] == pytest.approx([0.25, 0.25], abs=0.02)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("uint8", 2**7, 128), ("int16", 2**15, 0), ("int32", 2**31, 0), ("f4", 1, 0), ("f8", 1, 0)],
)
def test_pcm_has_full_scale_at_one(tmp_path, dtype, scale, offset):
    expected = np.tile([-1, -0.5, 0, 0.25], 100)
    wavfile.write(tmp_path / "a.wav", 16_000, (expected * scale + offset).astype(dtype))
    np.testing.assert_array_equal(load_audio(tmp_path / "a.wav"), expected)


def test_resampling_does_not_alias(tmp_path):
    wavfile.write(tmp_path / "a.wav", 48_000, tone(9_000, 48_000))
    assert amplitude(load_audio(tmp_path / "a.wav"), 7_000) < 1e-5


@pytest.mark.parametrize("rate", [8_000, 16_000, 96_000])
def test_one_sample_is_enough(tmp_path, rate):
    wavfile.write(tmp_path / "a.wav", rate, np.int16([1000]))
    assert 1 <= len(load_audio(tmp_path / "a.wav")) <= 2


def test_wav_written_to_a_pipe_is_not_taken_for_truncated(tmp_path):
    path = tmp_path / "a.wav"
    wavfile.write(path, 16_000, np.ones(5000, np.int16))
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(load_audio(path)) == 5000


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("suffix", CODECS)
def test_truncated_files_are_named(tmp_path, suffix, kept):
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 64_000))
    options = {"movflags": "faststart"} if suffix == "m4a" else {}
    path = encode(tmp_path / f"cut.{suffix}", noise, 16_000, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix}"):
        load_audio(path)


@pytest.mark.parametrize("content", [b"", b"speaker,label\n" * 500, bytes(range(256)) * 50])
@pytest.mark.parametrize("suffix", ["wav", "mp3", "flac"])
def test_files_without_audio_are_named(tmp_path, content, suffix):
    (tmp_path / f"bad.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.{suffix}"):
        load_audio(tmp_path / f"bad.{suffix}")


@pytest.mark.parametrize(
    ("rate", "samples", "problem"),
    [
        (16_000, np.float32([]), "no audio"),
        (16_000, np.float32([0, np.nan]), "NaN"),
        (10, np.zeros(100, np.int16), "sample rate"),
        (16_000, np.zeros((100, 65), np.int16), "channels"),
        (1_000, np.zeros(6 * 3600 * 1000 + 1000, np.uint8), "6 hours"),
    ],
)
def test_unusable_samples_are_named(tmp_path, rate, samples, problem):
    wavfile.write(tmp_path / "bad.wav", rate, samples)
    with pytest.raises(ValueError, match=f"bad.wav.*{problem}"):
        load_audio(tmp_path / "bad.wav")


def test_length_is_limited_where_the_header_gives_none(tmp_path, monkeypatch):
    path = encode(tmp_path / "long.mp3", [tone(440, 16_000)], 16_000, write_xing="0")
    assert len(load_audio(path)) >= 32_000
    monkeypatch.setattr(waveform, "MAX_HOURS", 1 / 3600)
    with pytest.raises(ValueError, match=r"long\.mp3 lasts over"):
        load_audio(path)


def test_missing_files_and_folders_are_named(tmp_path):
    for path in [tmp_path / "gone.wav", tmp_path]:
        with pytest.raises(FileNotFoundError, match=path.name):
            load_audio(path)


def test_only_the_named_local_file_is_opened(tmp_path, monkeypatch):
    requests = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.mp3", [tone(440, 16_000)], 16_000)
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.mp3"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        (tmp_path / "remote.m3u8").write_text(playlist.format(url))
        (tmp_path / "local.m3u8").write_text(playlist.format("other.mp3"))
        (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.mp3\n")
        for name in [url, "concat:other.mp3", "remote.m3u8", "local.m3u8", "list.wav"]:
            with pytest.raises((ValueError, FileNotFoundError)):
                load_audio(name)
        server.shutdown()
    assert not requests


def test_asvspoof_2021_files_decode_exactly(real_data):
    folder = real_data / "asvspoof2021_la"
    expected = pd.read_csv(folder / "expected.tsv", sep="\t")
    assert len(expected) == 16
    for name, n_samples, digest in expected.itertuples(index=False):
        pcm = (load_audio(folder / name) * 32768).astype("<i2")
        assert (len(pcm), hashlib.sha256(pcm).hexdigest()) == (n_samples, digest)


def test_a_file_that_hides_its_length_is_refused_before_it_fills_memory(tmp_path):
    path = tmp_path / "long.aac"
    with av.open(str(path), "w", format="adts") as media:
        stream = media.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 480_000), "f4"), "fltp", "mono")
        frame.sample_rate = 8000
        media.mux([*stream.encode(frame), *stream.encode()])
    minute = path.read_bytes()
    path.write_bytes(3 * minute)
    assert len(load_audio(path)) / 16_000 == pytest.approx(180, abs=1)
    path.write_bytes(400 * minute)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"long\.aac lasts over 6 hours"):
        load_audio(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20


def test_tags_in_another_encoding_are_no_obstacle(tmp_path):
    wavfile.write(tmp_path / "a.wav", 16_000, np.zeros(100, np.int16))
    plain = (tmp_path / "a.wav").read_bytes()
    title = b"LIST\x10\0\0\0INFOINAM\4\0\0\0" + "été\0".encode("latin-1")
    size = (len(plain) + len(title) - 8).to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(b"RIFF" + size + plain[8:36] + title + plain[36:])
    assert len(load_audio(tmp_path / "a.wav")) == 100


def test_the_default_track_is_read(tmp_path):
    with av.open(str(tmp_path / "a.mka"), "w") as file:
        streams = [file.add_stream("flac", rate=16_000, layout="mono") for _ in range(2)]
        streams[0].disposition, streams[1].disposition = 0, av.stream.Disposition.default.value
        for stream, hz in zip(streams, (440, 1000), strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32([tone(hz, 16_000)]), "fltp", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
    assert amplitude(load_audio(tmp_path / "a.mka"), 1000) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_an_inverted_channel_does_not_cancel_in_files_or_arrays(tmp_path, rate):
    left = np.random.default_rng(0).normal(0, 0.1, 9 * rate).astype(np.float32)
    right = np.concatenate([left[: 4 * rate], -left[4 * rate :]])
    wavfile.write(tmp_path / "a.wav", rate, np.column_stack([left, right]))
    clips = [left, tmp_path / "a.wav", np.stack([left, right]), np.stack([left, -left, -left])]
    expected, *found = Audio(clips, sample_rate=rate).waveforms()
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-6)


def test_ordinary_stereo_is_the_mean_even_if_the_channels_partly_oppose():
    left, other = np.random.default_rng(0).normal(size=(2, 64_003)).astype(np.float32)
    for right in (other, other - left, 0 * left):
        (mono,) = Audio([np.stack([left, right])]).waveforms()
        np.testing.assert_array_equal(mono, (left + right) / 2)


def test_a_channel_can_be_picked(tmp_path):
    stereo = np.float32([tone(440, 16_000), tone(1000, 16_000)])
    wavfile.write(path := tmp_path / "a.wav", 16_000, stereo.T)
    np.testing.assert_array_equal(load_audio(path, channel=1), stereo[1])
    np.testing.assert_array_equal(
        list(Audio([path, stereo], channel=0).waveforms()), stereo[[0, 0]]
    )
    assert Audio([path]).count_channels(0) == 2
    with pytest.raises(ValueError, match=r"a\.wav has 2 channel"):
        load_audio(path, channel=2)
    with pytest.raises(ValueError, match="channel must be"):
        Audio([path], channel=-1)


def test_odd_files_of_real_programs(real_data):
    folder = real_data / "odd_audio"
    level = load_audio(folder / "source.wav").std()
    for name, right, seconds, _ in pd.read_csv(folder / "expected.tsv", sep="\t").to_numpy():
        (problem,) = Audio([folder / name]).problems()
        if problem:
            assert "refuse" in right
            assert name in problem
        else:
            samples = load_audio(folder / name)
            assert len(samples) / 16_000 == pytest.approx(float(seconds), abs=0.1), name
            assert level / 3 < samples.std() < 1.5 * level, name

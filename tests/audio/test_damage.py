"""Files that are joined, tagged, damaged or cut give the sound at its true times, or an error."""

import io
import re
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from scipy.io import wavfile

from iwax import load_audio
from iwax.audio import containers
from iwax.datasets import make_spoofing_corpus

RATE, SECONDS = 16_000, 6
KINDS = {  # the container, the codec and the sample rate
    "wav": ("wav", "pcm_s16le", RATE),
    "w64": ("w64", "pcm_s16le", RATE),
    "aiff": ("aiff", "pcm_s16be", RATE),
    "caf": ("caf", "pcm_s16be", RATE),
    "flac": ("flac", "flac", RATE),
    "mp3": ("mp3", "libmp3lame", RATE),
    "m4a": ("mp4", "aac", RATE),
    "opus": ("ogg", "libopus", RATE),
    "oga": ("ogg", "flac", RATE),
    "webm": ("webm", "libopus", RATE),
    "flv": ("flv", "aac", RATE),
    "wma": ("asf", "wmav2", RATE),
    "aac": ("adts", "aac", RATE),
    "ac3": ("ac3", "ac3", 32_000),
    "ts": ("mpegts", "mp2", RATE),
    "mpg": ("mpeg", "mp2", RATE),
}
STATE_NO_LENGTH = {"aac", "ac3", "ts", "mpg"}
HOLD_SAMPLES = {"wav", "w64", "aiff", "caf"}
PICTURE = np.random.default_rng(0).bytes(20_000)
APE = (
    b"APETAGEX\xd0\7\0\0"
    + (len(PICTURE) + 32).to_bytes(4, "little")
    + b"\1\0\0\0\0\0\0%b"
    + bytes(8)
)
TAILS = {
    "ID3v1": b"TAG" + b"title".ljust(125),
    "ID3v2": b"ID3\3\0\0\0\1\x1c\x20" + PICTURE,
    "APE": APE.replace(b"%b", b"\xa0") + PICTURE + APE.replace(b"%b", b"\x80"),
    "zeros": bytes(100_000),
    "ones": b"\xff" * 3000,
}


@cache
def speech():
    voice = load_audio(make_spoofing_corpus(2, duration=SECONDS).paths[0])
    hiss = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=len(voice)))
    return np.float32(0.05 * voice / voice.std() + 0.03 * hiss)  # so that no moment is like another


@cache
def encoded(kind, n_channels=1, start=0):
    container, codec, rate = KINDS[kind]
    samples = np.tile(signal.resample_poly(speech(), rate, RATE), (n_channels, 1))
    file, layout = io.BytesIO(), ["mono", "stereo"][n_channels - 1]
    with av.open(file, "w", container) as media:
        stream = media.add_stream(codec, rate=rate, layout=layout)
        stream.codec_context.bit_rate = 48_000 * n_channels
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate, frame.pts = rate, start * rate
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def named(data):
    file = io.BytesIO(data)
    file.name = "upload.bin"
    return file


def assert_heard(samples, second, at=None, within=0.15):
    """Assert that the quarter second of speech from ``second`` on is where it should be."""
    wanted = speech()[round(second * RATE) :][: RATE // 4]
    first = max(0, round(((second if at is None else at) - within) * RATE))
    near = samples[first:][: len(wanted) + round(2 * within * RATE)]
    found = near[signal.correlate(near, wanted, "valid").argmax() :][: len(wanted)]
    assert np.corrcoef(found, wanted)[0, 1] > 0.7


@pytest.mark.parametrize("kind", KINDS)
def test_joined_files_are_read_to_the_end(kind, monkeypatch):
    monkeypatch.setattr(containers, "_SEARCH_BYTES", 5000)  # as if the files were long
    first = load_audio(encoded(kind))
    samples = load_audio(encoded(kind) + encoded(kind, n_channels=2))
    assert len(samples) / RATE == pytest.approx(2 * SECONDS, abs=0.3)
    assert_heard(samples, 1)
    assert_heard(samples, 5.5, at=len(first) / RATE + 5.5)


@pytest.mark.parametrize("kind", KINDS)
def test_tags_and_padding_after_the_last_frame_change_nothing(kind):
    expected = load_audio(encoded(kind))
    for name, tail in TAILS.items():
        samples = load_audio(encoded(kind) + tail)
        assert len(samples) == pytest.approx(len(expected), abs=RATE // 10), name
        np.testing.assert_array_equal(samples[: 5 * RATE], expected[: 5 * RATE], name)


@pytest.mark.parametrize("kind", ["webm", "flv", "m4a", "opus", "ts"])
def test_timestamps_may_start_late(kind):
    samples = load_audio(encoded(kind, start=8 * 3600))
    assert len(samples) / RATE == pytest.approx(SECONDS, abs=0.15)
    assert_heard(samples, 1)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - HOLD_SAMPLES))
def test_a_dropout_becomes_silence_of_its_length(kind):
    data = encoded(kind)
    start, n_bytes = len(data) // 3, 20 if kind == "webm" else len(data) // 12
    samples = load_audio(data[:start] + bytes(n_bytes) + data[start + n_bytes :])
    assert_heard(samples, 0.3)
    assert_heard(samples, 5.5)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - HOLD_SAMPLES))
def test_a_file_that_is_mostly_lost_is_refused(kind):
    data = encoded(kind)
    start, end = len(data) // 5, len(data) * 9 // 10
    with pytest.raises(ValueError, match=r"upload\.bin is (damaged|truncated)"):
        load_audio(named(data[:start] + bytes(end - start) + data[end:]))


@pytest.mark.parametrize("kind", ["opus", "oga"])
@pytest.mark.parametrize("lost", range(6))
def test_only_the_lost_page_of_an_ogg_file_is_silent(kind, lost):
    data = bytearray(encoded(kind))
    starts = [found.start() for found in re.finditer(b"OggS", data)]
    pages = [start for start in starts if any(data[start + 6 : start + 14])]  # a second in each
    data[pages[lost] + 300] ^= 1
    samples = load_audio(data)
    assert len(samples) / RATE == pytest.approx(SECONDS, abs=0.05)
    assert np.abs(samples[lost * RATE + 4000 :][:8000]).max() == 0
    for second in {*range(SECONDS)} - {lost}:
        assert_heard(samples, second + 0.4, within=0.03)


@settings(max_examples=200)
@given(
    kind=st.sampled_from(sorted(KINDS)),
    harm=st.sampled_from(["zeros", "noise", "cut"]),
    place=st.integers(250, 600),
    n_bytes=st.sampled_from([1, 30, 600, 2000]),
    is_joined=st.booleans(),
)
def test_harmed_speech_is_at_its_true_times_or_refused(kind, harm, place, n_bytes, is_joined):
    before, data = encoded(kind) * is_joined, encoded(kind)
    offset = len(load_audio(before)) / RATE if is_joined else 0
    start = len(data) * place // 1000
    if harm == "cut":
        data = data[:start]
    else:
        patch = bytes(n_bytes) if harm == "zeros" else np.random.default_rng(place).bytes(n_bytes)
        data = data[:start] + patch + data[start + n_bytes :]
    try:
        samples, problem = load_audio(named(before + data)), None
    except ValueError as error:
        problem = str(error)
    if problem:
        assert problem.startswith("upload.bin is ")
        return
    assert_heard(samples, 0.3, at=offset + 0.3)
    if harm == "cut":
        assert kind in STATE_NO_LENGTH
    else:
        assert_heard(samples, 5.6, at=offset + 5.6)
        assert len(samples) / RATE == pytest.approx(offset + SECONDS, abs=0.25)


def wav(**fields):
    """Return a plain WAV file with the header's fields at some offsets replaced."""
    wavfile.write(file := io.BytesIO(), RATE, np.int16(speech() * 2**15))
    data = bytearray(file.getvalue())
    for name, value in fields.items():
        offset, n_bytes = {"riff": (4, 4), "tag": (20, 2), "data": (40, 4)}[name]
        data[offset : offset + n_bytes] = value.to_bytes(n_bytes, "little")
    return bytes(data)


@pytest.mark.parametrize("size", [0, 10**9, 2 * 10**9, 2**30 - 1, 0x7FFF_F000, 2**31])
def test_a_streamed_wav_is_read_whatever_size_stands_in(size):
    streamed = wav(riff=size + 36, data=size)
    np.testing.assert_array_equal(load_audio(streamed * 2), np.tile(load_audio(wav()), 2))


def big_endian_wav():
    header = b"RIFX\0\0\0\x34WAVEfmt \0\0\0\x10\0\1\0\1\0\0\x3e\x80\0\0\x7d\0\0\2\0\x10"
    return header + b"data\0\0\0\x10" + np.arange(8, dtype=">i2").tobytes()


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: wav(riff=32_036, data=32_000), "holds more than its header says"),
        (lambda: wav(riff=123_456_036, data=123_456_000), "is truncated"),
        (lambda: wav(tag=0x40), "is .*unsupported"),
        (lambda: wav(tag=0x7777), "is .*unsupported"),
        (big_endian_wav, "is .*unsupported"),
        (lambda: b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk\0\0\0\4\0\xff\x2f\0", "is .*unsupported"),
    ],
)
def test_what_would_be_misread_is_refused_for_the_right_reason(make, problem):
    with pytest.raises(ValueError, match=rf"upload\.bin {problem}") as caught:
        load_audio(named(make()))
    assert "damaged" not in str(caught.value)


def test_silence_frames_are_silence_and_not_damage():
    speech_frame, no_data = b"\x3c" + bytes(range(31)), b"\x7c"  # 20 ms each
    samples = load_audio(
        b"#!AMR\n" + 10 * speech_frame + 200 * no_data + speech_frame + 9 * no_data
    )
    assert len(samples) == 220 * RATE // 50
    assert np.abs(samples[RATE : 4 * RATE]).max() < 1e-3

"""Find speech with Silero VAD (Silero Team, MIT licence), run in NumPy from its own weights."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from safetensors.numpy import load_file
from scipy import fft, special

from iwax.audio.waveform import SAMPLE_RATE, scale_pcm

MIN_SPEECH_SECONDS = 0.25

# The network judges chunks, and sees each with some samples before it and mirrored after it.
_CHUNK_SAMPLES, _CONTEXT_SAMPLES = 512, 64
_FFT_SAMPLES, _FFT_HOP = 256, 128
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_LEVEL = 0.2  # the RMS that the louder chunks are scaled to
# The network half believes the onset of a tone or hum, so a steady sound must convince it more.
_THRESHOLD, _THRESHOLD_IF_STEADY = 0.5, 0.97
_STEADY_CHUNKS, _STEADY_SIMILARITY = 4, 0.9
_BATCH_SIZE = 64


def has_speech(windows: ArrayLike) -> np.ndarray:
    """Tell which windows hold at least a quarter of a second of speech.

    Parameters
    ----------
    windows : array-like of shape (n_windows, n_samples)
        Unfiltered audio at 16 kHz.

    Returns
    -------
    mask : bool ndarray of shape (n_windows,)

    Examples
    --------
    >>> has_speech(np.random.default_rng(0).normal(size=(1, 64_600)))
    array([False])
    """
    return speech_seconds(windows) >= MIN_SPEECH_SECONDS


def speech_seconds(windows: ArrayLike) -> np.ndarray:
    """Return how much of each window is speech, whatever its level and the other windows.

    Parameters
    ----------
    windows : array-like of shape (n_windows, n_samples)
        Unfiltered audio at 16 kHz.

    Returns
    -------
    seconds : ndarray of shape (n_windows,)
        In steps of 32 ms.
    """
    windows = np.asarray(windows)
    if windows.ndim != 2:
        raise ValueError(f"windows must have shape (n_windows, n_samples), got {windows.shape}.")
    n_chunks = np.zeros(len(windows))
    if windows.shape[1] >= _CHUNK_SAMPLES:
        for start in range(0, len(windows), _BATCH_SIZE):
            is_speech = _judge_chunks(windows[start : start + _BATCH_SIZE])
            n_chunks[start : start + _BATCH_SIZE] = is_speech.sum(axis=1)
    return n_chunks * _CHUNK_SAMPLES / SAMPLE_RATE


def speech_mask(window: np.ndarray) -> np.ndarray:
    """Tell for each sample of one window whether it is speech, in steps of 32 ms."""
    if len(window) < _CHUNK_SAMPLES:
        return np.zeros(len(window), bool)
    mask = _judge_chunks(window[None])[0].repeat(_CHUNK_SAMPLES)
    return np.pad(mask, (0, len(window) - len(mask)), "edge")


def speech_probabilities(windows: list[np.ndarray]) -> np.ndarray:
    """Return the network's output for each whole chunk, of shape (n_windows, n_chunks)."""
    weights = _weights()
    inputs = np.stack([*map(_encode, windows)], axis=1)
    hidden = cell = np.zeros((len(windows), len(weights["lstm_cell.weight_hh"])), np.float32)
    outputs = []
    for gates in inputs:
        # A product for each window, since one for the batch would round by the batch's size.
        gates = gates + (hidden[:, None] @ weights["lstm_cell.weight_hh"])[:, 0]
        gates = gates.reshape(len(windows), 4, -1).swapaxes(0, 1)
        input_gate, forget_gate, _, output_gate = 0.5 + 0.5 * np.tanh(0.5 * gates)  # the sigmoid
        cell = forget_gate * cell + input_gate * np.tanh(gates[2])
        hidden = output_gate * np.tanh(cell)
        outputs.append(hidden)
    logits = np.stack(outputs, axis=1).clip(0) @ weights["final_conv.weight"]
    return np.asarray(special.expit(logits[..., 0] + weights["final_conv.bias"]))


def _judge_chunks(windows: np.ndarray) -> np.ndarray:
    """Tell which whole chunks are speech, of shape (n_windows, n_chunks)."""
    batch = [*map(_normalise, windows)]
    thresholds = np.where([*map(_is_steady, batch)], _THRESHOLD_IF_STEADY, _THRESHOLD)
    return speech_probabilities(batch) > thresholds


def _normalise(window: np.ndarray) -> np.ndarray:
    """Remove any offset, and bring the louder chunks to one level."""
    if not np.isfinite(window).all():
        raise ValueError("windows holds NaN or infinite samples. Repair them or leave them out.")
    window = scale_pcm(window)[: len(window) - len(window) % _CHUNK_SAMPLES].astype(np.float64)
    window -= window.mean()
    levels = np.sort(window.reshape(-1, _CHUNK_SAMPLES).std(axis=1))
    level = max(levels[int(0.9 * len(levels))], levels[-1] / 30)  # a click must not set it
    return (window * (_LEVEL / level if level else 0)).astype(np.float32)


def _is_steady(window: np.ndarray) -> np.ndarray:
    """Tell for each chunk whether its spectrum is the same some 130 ms earlier or later."""
    padded = np.pad(window, _CHUNK_SAMPLES // 2)
    frames = sliding_window_view(padded, 2 * _CHUNK_SAMPLES)[::_CHUNK_SAMPLES]
    spectra = np.abs(fft.rfft(frames * np.hanning(2 * _CHUNK_SAMPLES).astype(np.float32)))
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-9
    similarity = (spectra[:-_STEADY_CHUNKS] * spectra[_STEADY_CHUNKS:]).sum(axis=1)
    is_steady = np.zeros(len(spectra), bool)
    is_steady[:-_STEADY_CHUNKS] |= similarity > _STEADY_SIMILARITY
    is_steady[_STEADY_CHUNKS:] |= similarity > _STEADY_SIMILARITY
    return is_steady


def _encode(window: np.ndarray) -> np.ndarray:
    """Return the input's part of the LSTM's gates, for all of a window's chunks at once."""
    weights = _weights()
    padded = np.pad(window, (_CONTEXT_SAMPLES, 0))
    chunks = sliding_window_view(padded, _CONTEXT_SAMPLES + _CHUNK_SAMPLES)[::_CHUNK_SAMPLES]
    chunks = np.pad(chunks, [(0, 0), (0, _CONTEXT_SAMPLES)], "reflect")
    frames = sliding_window_view(chunks, _FFT_SAMPLES, axis=1)[:, ::_FFT_HOP]
    taper = weights["stft_conv.weight"][:, 0]  # the Fourier basis at 0 Hz
    features = np.abs(fft.rfft(frames * taper))
    for layer, stride in _STRIDES.items():
        padded = np.pad(features, [(0, 0), (1, 1), (0, 0)])
        patches = sliding_window_view(padded, 3, axis=1)[:, ::stride].swapaxes(2, 3)
        kernel = weights[f"{layer}.weight"]
        features = (patches.reshape(-1, len(kernel)) @ kernel + weights[f"{layer}.bias"]).clip(0)
        features = features.reshape(*patches.shape[:2], -1)
    bias = weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]
    return np.asarray(features[:, 0] @ weights["lstm_cell.weight_ih"] + bias)


@cache
def _weights() -> dict[str, np.ndarray]:
    """Return the biases, and each weight as a matrix of shape (n_inputs, n_outputs)."""
    # Importing the package would set the whole process's torch to one thread.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    weights = load_file(str(path))
    for name, tensor in weights.items():
        if tensor.ndim != 1:
            weights[name] = np.ascontiguousarray(tensor.T).reshape(-1, len(tensor))
    return weights

"""From the evidence in each window's frames to scores and spans along a whole recording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

_SWITCH_PROBABILITY = 0.02  # from one frame to the next
_MAX_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class FrameHead:
    """A linear function of each frame, which :func:`~iwax.explain.scan` turns into spans.

    Attributes
    ----------
    layers : tuple of int
        The layers that it reads.
    weights : ndarray of shape (2 * len(layers) * n_channels,)
        For each channel's value, and then for the size of its change from frame to frame.
    intercept : float
        With the weights, it gives a frame's evidence: a log-likelihood ratio of spoof.
    frame_hop : int
        Samples from one frame to the next.
    held_out_eer : float
        The equal error rate over the single frames of held-out clips.
    """

    layers: tuple[int, ...]
    weights: np.ndarray
    intercept: float
    frame_hop: int
    held_out_eer: float = math.nan

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Reduce each layer's frames to evidence of shape (batch, n_frames)."""
        weights = torch.tensor(self.weights, dtype=torch.float32, device=states[0].device)
        return describe_frames(states) @ weights + self.intercept


def describe_frames(states: Sequence[Tensor]) -> Tensor:
    """Return each frame's channels, and then how much each differs from its two neighbours."""
    frames = torch.cat([*states], 2)
    steps = frames.diff(dim=1).abs()
    steps = torch.cat([steps[:, :1], steps, steps[:, -1:]], 1)
    return torch.cat([frames, (steps[:, :-1] + steps[:, 1:]) / 2], 2)


def frame_centres(n_frames: int, frame_hop: int) -> np.ndarray:
    """Return the sample in the middle of each frame's share of the time."""
    return np.arange(n_frames) * frame_hop + frame_hop // 2


def join_windows(values: np.ndarray, places: np.ndarray, frame_hop: int) -> np.ndarray:
    """Return one clip's frames, from values of shape (n_windows, n_frames).

    Where windows overlap, each counts by the frame's distance from its edge.
    """
    n_frames = values.shape[1]
    frames = np.rint(places["start"] / frame_hop).astype(int)[:, None] + np.arange(n_frames)
    taper = np.minimum(np.arange(n_frames), np.arange(n_frames)[::-1]) + 1
    weights = np.broadcast_to(taper, values.shape)
    totals, counts = (np.bincount(frames.ravel(), w.ravel()) for w in (values * taper, weights))
    n_own = max(1, places["end"][-1] // frame_hop)  # a short clip repeats to fill its window
    return totals[:n_own] / counts[:n_own].clip(1)


def smooth(evidence: np.ndarray) -> np.ndarray:
    """Return each frame's log-odds of spoof, given every frame's log-likelihood ratio.

    This is the forward-backward algorithm on a hidden Markov model of two states. Unlike a moving
    average, it pools evidence over a passage of any length and keeps its ends sharp.
    """
    before, after = (
        np.array([*accumulate(values[:-1].tolist(), _step, initial=0.0)])
        for values in (evidence, evidence[::-1])
    )
    return before + evidence + after[::-1]


def find_runs(edges: np.ndarray, heights: np.ndarray, has_speech: np.ndarray) -> np.ndarray:
    """Return the start, end and area of each run of speech above 0, of shape (n_runs, 3).

    Frame ``k`` lasts from ``edges[k]`` to ``edges[k + 1]``. A short pause does not end a run.
    """
    starts, ends, heights = edges[:-1][has_speech], edges[1:][has_speech], heights[has_speech]
    is_above = heights > 0
    is_joined = is_above[:-1] & is_above[1:] & (starts[1:] - ends[:-1] < _MAX_PAUSE_SECONDS)
    firsts = np.flatnonzero(is_above & np.append(True, ~is_joined)[: len(heights)])
    lasts = np.flatnonzero(is_above & np.append(~is_joined, True)[: len(heights)])
    areas = np.append(0, np.cumsum(heights.clip(0) * (ends - starts)))
    return np.column_stack([starts[firsts], ends[lasts], areas[lasts + 1] - areas[firsts]])


def _step(prior: float, evidence: float) -> float:
    """Return the log-odds of the next frame's state, from this frame's prior and evidence."""
    mean_state = math.tanh((prior + evidence) / 2)
    return 2 * math.atanh((1 - 2 * _SWITCH_PROBABILITY) * mean_state)

"""Time LRP and Deep Taylor beside a forward and backward pass of the same network."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from iwax.detectors import SpectrogramDetector
from iwax.explain import attribute

clips = np.random.default_rng(0).standard_normal((100, 64_600), "f4")


def milliseconds(run: Callable[[], object], repeat: int) -> float:
    return 1000 * min(timeit.repeat(run, number=1, repeat=repeat))


def forward_and_backward(network: torch.nn.Module) -> None:
    network.zero_grad()
    device = next(network.parameters()).device
    logit = network(torch.tensor(clips[:1], device=device, requires_grad=True))[0, 0]
    logit.backward()
    logit.item()


print(f"{'':28}{'ms alone':>9}{'passes':>8}{'ms in 100':>11}")
for architecture in ("cnn", "cnn_lstm", "cnn_lstm_perm"):
    detector = SpectrogramDetector(architecture, epochs=1).fit(
        clips[:10], np.tile(["real", "fake"], 5)
    )
    one_pass = milliseconds(partial(forward_and_backward, detector.network_.train()), 10)
    print(f"{architecture + ', one pass':28}{one_pass:9.1f}")
    for method in ("lrp", "deep_taylor"):
        alone = milliseconds(partial(attribute, detector, clips[0], method=method), 10)
        batched = milliseconds(partial(attribute, detector, clips, method=method), 2) / len(clips)
        print(f"  {method:26}{alone:9.1f}{alone / one_pass:8.1f}{batched:11.1f}")

"""Time a fine-tuning step beside the iWAX authors', at XLS-R 1B's shape with 12 layers.

Both train the top 3 layers and iWAX's AASIST back-end from random weights, with no download.
Theirs is float32, in the default memory layout, with a backward pass through the frozen layers.
Ours is a whole call of ``fit``, less a shorter one, so that loading and validation cancel out.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from extraction import XLS_R_1B
from transformers import Wav2Vec2Config, Wav2Vec2Model

from iwax import FineTune, W2V2Extractor
from iwax.nn.aasist import IWAXAASIST

ON_GPU = torch.cuda.is_available()
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch-size", type=int, default=32 if ON_GPU else 4)
parser.add_argument("--steps", type=int, default=30 if ON_GPU else 3)
args = parser.parse_args()
clips = np.random.default_rng(0).standard_normal(((args.steps + 1) * args.batch_size, 64_600), "f4")
labels = np.arange(len(clips)) % 2


def authors(folder: str, n_steps: int) -> None:
    device = "cuda" if ON_GPU else "cpu"
    front_end = Wav2Vec2Model.from_pretrained(folder).requires_grad_(False).to(device).train()
    backend = IWAXAASIST(1280).to(device, memory_format=torch.contiguous_format)
    learning = [*front_end.encoder.layers[-3:].requires_grad_().parameters(), *backend.parameters()]
    optimizer = torch.optim.Adam(learning, 5e-6, weight_decay=1e-4)
    for rows in np.split(np.arange(n_steps * args.batch_size), n_steps):
        optimizer.zero_grad()
        logits = backend(front_end(torch.tensor(clips[rows], device=device)).last_hidden_state)
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels[rows], device=device))
        loss.backward()
        optimizer.step()
        loss.item()


def ours(folder: str, n_steps: int) -> None:
    recipe = FineTune(epochs=1, batch_size=args.batch_size, augment=None)
    extractor = W2V2Extractor(folder, finetune=recipe)
    used = slice(n_steps * args.batch_size)
    extractor.fit(clips[used], labels[used], X_val=clips[:2], y_val=labels[:2])


def measure(train: Callable[[int], None]) -> tuple[float, str]:
    """Return the clips a second, and the peak GPU memory as text."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for n_steps in (1, 1, args.steps + 1):  # the first warms up
        start = time.perf_counter()
        train(n_steps)
        seconds.append(time.perf_counter() - start)
    memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if ON_GPU else ""
    return args.steps * args.batch_size / (seconds[2] - seconds[1]), memory


with tempfile.TemporaryDirectory() as folder:
    # Without LayerDrop, both run every layer in every step.
    Wav2Vec2Model(Wav2Vec2Config(layerdrop=0.0, **XLS_R_1B)).save_pretrained(folder)
    results = {train.__name__: measure(partial(train, folder)) for train in (authors, ours)}
print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads")
for name, (rate, memory) in results.items():
    print(f"{name:8}{rate:8.2f} clips/s{rate / results['authors'][0]:7.2f}x  {memory}")

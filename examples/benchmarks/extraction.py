"""Time feature extraction beside the iWAX authors' loop and stock ``transformers``.

The network has XLS-R 1B's shape and random weights, so nothing is downloaded. The baselines get
standardised input that is already on the device. iwax starts from arrays in host memory.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from transformers import Wav2Vec2Config, Wav2Vec2Model

from iwax import W2V2Extractor

XLS_R_1B = {
    "hidden_size": 1280,
    "intermediate_size": 5120,
    "num_attention_heads": 16,
    "conv_bias": True,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}


def authors_loop(model: Wav2Vec2Model, clips: torch.Tensor) -> np.ndarray:
    """One clip at a time, in float32, with autograd on."""
    return np.stack([model(clip[None])[0][0].mean(0).detach().cpu().numpy() for clip in clips])


@torch.inference_mode()
def stock(model: Wav2Vec2Model, clips: torch.Tensor, batch_size: int) -> np.ndarray:
    means = [model(batch.to(model.dtype))[0].float().mean(1) for batch in clips.split(batch_size)]
    return torch.cat(means).cpu().numpy()


def measure(extract: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """Return the clips a second of the best run after a warm-up, and the features."""
    features, seconds = extract(), []
    for _ in range(repeats):
        start = time.perf_counter()
        extract()
        seconds.append(time.perf_counter() - start)
    return len(features) / min(seconds), features


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=4096 if on_gpu else 8)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if on_gpu else "cpu"
    model = Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=args.layers, **XLS_R_1B)).eval()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        extractor = W2V2Extractor(folder, n_layers=args.layers).fit()
    model.to(device)
    clips = torch.nn.functional.layer_norm(torch.randn(args.clips, 64_600), [64_600])
    on_device = clips.to(device)

    runs = {"authors' loop": partial(authors_loop, model, on_device[:128])}
    for size in [64] if on_gpu else [1, 4]:
        runs[f"transformers, float32, batch {size}"] = partial(stock, model, on_device[:512], size)
    if on_gpu:
        runs["transformers, float16"] = partial(stock, copy.deepcopy(model).half(), on_device, 64)
    runs["iwax"] = lambda: extractor.transform(clips.numpy()).read_out("mean")
    results = {name: measure(run, args.repeats) for name, run in runs.items()}

    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}, {args.layers} layers")
    print(f"{'':34}{'clips/s':>9}{'iwax is':>10}")
    for name, (rate, _) in results.items():
        print(f"{name:34}{rate:9.2f}{results['iwax'][0] / rate:9.2f}x")
    exact = results["authors' loop"][1]
    error = np.linalg.norm(results["iwax"][1][: len(exact)] - exact) / np.linalg.norm(exact)
    print(f"Relative error of iwax's features: {error:.1e}")


if __name__ == "__main__":
    main()

"""Time feature extraction and ``predict`` beside the authors' loop and stock ``transformers``.

The network has XLS-R 1B's shape and random weights, so nothing is downloaded. Tensors are already
on the device. The FLAC files hold 3.5 s of generated speech each.
"""

import argparse
import copy
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from sklearn.pipeline import make_pipeline
from transformers import Wav2Vec2Config, Wav2Vec2Model

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus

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


def ours(extractor: W2V2Extractor, clips: torch.Tensor) -> np.ndarray:
    return extractor.transform(clips).read_out("mean")


def measure(run: Callable[[], np.ndarray], repeats: int) -> float:
    """Return the clips a second of the best run after a warm-up."""
    n_clips, seconds = len(run()), []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return n_clips / min(seconds)


def write_flac(sources: np.ndarray, folder: Path, n_clips: int) -> list[str]:
    paths = [str(folder / f"{number}.flac") for number in range(n_clips)]
    for number, path in enumerate(paths):
        if number < len(sources):
            soundfile.write(path, load_audio(sources[number]), 16_000)
        else:
            shutil.copy(paths[number % len(sources)], path)
    return paths


def main(folder: Path) -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=8192 if on_gpu else 8)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--no-compile", action="store_true", help="skip the compiled baseline")
    args = parser.parse_args()

    torch.manual_seed(0)
    with torch.device("cuda" if on_gpu else "cpu"):
        model = Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=args.layers, **XLS_R_1B)).eval()
        clips = torch.nn.functional.layer_norm(torch.randn(args.clips, 64_600), [64_600])
    model.save_pretrained(folder)
    extractor = W2V2Extractor(folder, n_layers=args.layers).fit()
    corpus = make_spoofing_corpus(32 if on_gpu else 8, duration=3.5)
    classifier = IWAXClassifier(bands=None).fit(ours(extractor, corpus.paths), corpus.labels)
    detector, files = (
        make_pipeline(extractor, classifier),
        write_flac(corpus.paths, folder, args.clips),
    )

    half = copy.deepcopy(model).to(torch.float16 if on_gpu else torch.bfloat16)
    runs = {"authors' loop": partial(authors_loop, model, clips[:64])}
    for size in [64] if on_gpu else [1, 4]:
        runs[f"transformers, float32, batch {size}"] = partial(stock, model, clips[:256], size)
    runs[f"transformers, {half.dtype}"] = partial(stock, half, clips[:2048], 128 if on_gpu else 1)
    if on_gpu and not args.no_compile:
        runs["the same, compiled"] = partial(stock, torch.compile(half), clips[:4096], 128)
    extractors = {"iwax": extractor}
    if on_gpu:
        extractors["iwax, compiled"] = copy.deepcopy(extractor).set_params(torch_compile=True)
    else:
        extractors["iwax, bfloat16"] = copy.deepcopy(extractor).set_params(precision="bfloat16")
    runs |= {name: partial(ours, one, clips) for name, one in extractors.items()}
    for name, one in extractors.items():
        runs[f"{name}, FLAC to predict"] = partial(make_pipeline(one, classifier).predict, files)

    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}, {args.layers} layers")
    rates = {name: measure(run, args.repeats) for name, run in runs.items()}
    print(f"{'':36}{'clips/s':>9}{'iwax is':>10}")
    for name, rate in rates.items():
        print(f"{name:36}{rate:9.2f}{rates['iwax'] / rate:9.2f}x")
    for name, clip in [("a tensor", clips[:1]), ("FLAC", files[:1])]:
        rate = measure(partial(detector.predict, clip), 30 if on_gpu else args.repeats)
        print(f"One clip's predict from {name}: {1000 / rate:.1f} ms")
    with torch.no_grad():
        exact = model(clips[:4])[0].cpu().numpy()
    for name, front_end in extractors.items():
        error = np.linalg.norm(np.asarray(front_end.transform(clips[:4])) - exact) / np.linalg.norm(
            exact
        )
        print(f"Relative error of the frames, {name}: {error:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

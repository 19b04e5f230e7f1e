"""Time scoring files through ``load_pretrained`` beside the pipeline of ``transformers``.

Both load one audio classifier of XLS-R 300M's shape, with random weights, so nothing is
downloaded. The FLAC files hold 2 to 8 s of generated speech. The pipeline needs the program ffmpeg.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

import iwax
from iwax.datasets import make_spoofing_corpus

XLS_R_300M = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "conv_bias": True,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}


def write_model(folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(id2label={0: "real", 1: "fake"}, **XLS_R_300M)
    transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)


def write_clips(folder: Path, n_clips: int) -> list[str]:
    sources = make_spoofing_corpus(8, duration=8).paths
    paths = [str(folder / f"{number}.flac") for number in range(n_clips)]
    for number, length in enumerate(np.linspace(32_000, 128_000, n_clips).astype(int)):
        soundfile.write(paths[number], iwax.load_audio(sources[number % 8])[:length], 16_000)
    return paths


def measure(score: Callable[[list[str]], np.ndarray], paths: list[str]) -> np.ndarray:
    """Return the wall and CPU seconds. The latter include finished children, such as ffmpeg."""
    start = np.array([time.perf_counter(), sum(os.times()[:4])])
    score(paths)
    return np.array([time.perf_counter(), sum(os.times()[:4])]) - start


def main(folder: Path) -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=256 if on_gpu else 12)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()

    write_model(folder)
    paths, device = write_clips(folder, args.clips), "cuda" if on_gpu else "cpu"
    pipeline = transformers.pipeline("audio-classification", str(folder), device=device)

    def stock(paths: list[str]) -> np.ndarray:
        answers = pipeline(paths, function_to_apply="none")
        logits = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
        return np.array([clip["fake"] - clip["real"] for clip in logits])

    ours = iwax.load_pretrained(folder, device=device).decision_function
    error = np.abs(ours(paths[:2]) - stock(paths[:2])).max()  # this also warms both up
    runs = [[measure(score, paths) for score in (stock, ours)] for _ in range(args.repeats)]
    seconds = np.min(runs, axis=0)

    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"{f'{args.clips} clips':24}{'wall':>8}{'CPU':>8}")
    rows = {"pipeline, seconds": seconds[0], "iwax, seconds": seconds[1]}
    for name, (wall, cpu) in (rows | {"iwax is faster by": seconds[0] / seconds[1]}).items():
        print(f"{name:24}{wall:8.2f}{cpu:8.2f}")
    print(f"Largest difference in log-odds: {error:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

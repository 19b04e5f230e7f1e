"""Time feature extraction beside stock ``transformers``, ONNX Runtime and OpenVINO.

The network has random weights, so nothing is downloaded. Tensors are already on the device. The
FLAC files hold 3.5 s of generated speech each. On a CPU it needs ``pip install openvino``, and each
runtime is given the better of two set-ups: all cores on one window, or a window for each core.

``--avx2`` hides a newer processor's later instructions from every library alike. It needs Linux and
a C compiler.
"""

import argparse
import copy
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from sklearn.pipeline import make_pipeline
from transformers import Wav2Vec2Config, Wav2Vec2Model

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # importing OpenVINO's converter sends telemetry

XLS_R_1B = {
    "hidden_size": 1280,
    "intermediate_size": 5120,
    "num_attention_heads": 16,
    "conv_bias": True,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}
SHAPES = {"xls-r": (XLS_R_1B, 12, 8), "bundled": ({}, 4, 24)}  # with layers, and clips for a CPU
ON_GPU, N_CORES = torch.cuda.is_available(), torch.get_num_threads()

Run = Callable[[torch.Tensor], np.ndarray]
"""From clips to their frames on a CPU, or to the frames' means on a GPU."""


def summary(frames: torch.Tensor) -> torch.Tensor:
    return frames.float().mean(1) if ON_GPU else frames.float()


def authors_loop(model: Wav2Vec2Model, clips: torch.Tensor) -> np.ndarray:
    """One clip at a time, in float32, with autograd on."""
    frames = (summary(model(clip[None])[0]).detach().cpu() for clip in clips[:64])
    return torch.cat([*frames]).numpy()


@torch.inference_mode()
def stock(model: Wav2Vec2Model, batch_size: int, most: int, clips: torch.Tensor) -> np.ndarray:
    batches = clips[:most].split(batch_size)
    return torch.cat([summary(model(batch.to(model.dtype))[0]) for batch in batches]).cpu().numpy()


def ours(extractor: W2V2Extractor, clips: torch.Tensor) -> np.ndarray:
    return extractor.transform(clips).read(summary)


def in_threads(run_one: Callable, n_threads: int, clips: torch.Tensor) -> np.ndarray:
    with ThreadPoolExecutor(n_threads) as threads:
        return np.concatenate([*threads.map(run_one, clips.numpy()[:, None])])


def onnx_runtime(graph: Path, n_streams: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = N_CORES // n_streams
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return partial(in_threads, lambda clip: session.run(None, {"audio": clip})[0], n_streams)


def open_vino(graph: Path, n_streams: int) -> Run:
    import openvino

    settings = {"NUM_STREAMS": n_streams, "INFERENCE_NUM_THREADS": N_CORES}
    settings["INFERENCE_PRECISION_HINT"] = "f32"  # it would choose bfloat16 where there is any
    queue = openvino.AsyncInferQueue(
        openvino.Core().compile_model(graph, "CPU", settings), n_streams
    )

    def run(clips: torch.Tensor) -> np.ndarray:
        frames = [None] * len(clips)

        def keep(request: openvino.InferRequest, row: int) -> None:
            frames[row] = request.get_output_tensor(0).data.copy()

        queue.set_callback(keep)
        for row, clip in enumerate(clips.numpy()):
            queue.start_async([clip[None]], row)
        queue.wait_all()
        return np.concatenate(frames)

    return run


def export(model: Wav2Vec2Model, clips: torch.Tensor, folder: Path) -> tuple[Path, Path]:
    """Return the stock model's graph in float32, and with its matrix products in dynamic int8."""
    exact, rounded = folder / "float32.onnx", folder / "int8.onnx"
    if not rounded.exists():
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        torch.onnx.export(model, (clips[:1],), exact, input_names=["audio"], verbose=False)
        graph = onnx.load(exact)
        del graph.graph.value_info[:]  # the quantiser infers the shapes again
        quantize_dynamic(graph, rounded, op_types_to_quantize=["MatMul"])
    return exact, rounded


def cpu_peers(model: Wav2Vec2Model, clips: torch.Tensor, folder: Path) -> dict[str, list[Run]]:
    exact, rounded = export(model, clips, folder)
    runtimes = {
        "ONNX Runtime, float32": partial(onnx_runtime, exact),
        "ONNX Runtime, int8": partial(onnx_runtime, rounded),
        "OpenVINO, float32": partial(open_vino, exact),
    }
    peers = {name: [make(n) for n in {1, N_CORES}] for name, make in runtimes.items()}
    return {"transformers, float32": [partial(stock, model, 1, max(2, len(clips) // 2))]} | peers


def gpu_peers(model: Wav2Vec2Model, *, compiles: bool) -> dict[str, list[Run]]:
    half = copy.deepcopy(model).half()
    peers = {
        "transformers, float32": [partial(stock, model, 64, 256)],
        "transformers, float16": [partial(stock, half, 128, 2048)],
    }
    if compiles:
        peers["the same, compiled"] = [partial(stock, torch.compile(half), 128, 4096)]
    return peers


def measure(runs: dict[str, list[Run]], clips: torch.Tensor, repeats: int) -> dict[str, float]:
    """Return the best clips a second. The runs take turns, so that a slow minute hits them all."""
    rates = dict.fromkeys(runs, 0.0)
    for repeat in range(repeats + 1):
        for name, set_ups in runs.items():
            for run in set_ups:
                time.sleep(0.1)  # the last one's threads may still be spinning
                start = time.perf_counter()
                n_clips = len(run(clips if repeat or ON_GPU else clips[: 2 * N_CORES]))
                if repeat:  # the first is a warm-up
                    rates[name] = max(rates[name], n_clips / (time.perf_counter() - start))
    return rates


def measure_beside_a_busy_core(*arguments: object) -> dict[str, float]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return measure(*arguments)
        finally:
            busy.kill()


def time_files(extractors: dict[str, W2V2Extractor], clips: torch.Tensor, repeats: int) -> None:
    """Time ``predict`` from FLAC files, and for one clip."""
    corpus, extractor = make_spoofing_corpus(32 if ON_GPU else 8, duration=3.5), extractors["iwax"]
    means = extractor.transform(corpus.paths).read_out()
    classifier = IWAXClassifier(bands=None).fit(means, corpus.labels)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number}.flac" for number in range(len(clips))]
        for number, path in enumerate(files):
            if number < len(corpus):
                soundfile.write(path, load_audio(corpus.paths[number]), 16_000)
            else:
                shutil.copy(files[number % len(corpus)], path)
        runs = {name: [make_pipeline(one, classifier).predict] for name, one in extractors.items()}
        for name, rate in measure(runs, files, repeats).items():
            print(f"{name}, from FLAC through predict: {rate:.2f} clips/s")
        for source, clip in [("a tensor", clips[:1]), ("FLAC", files[:1])]:
            rates = measure({"iwax": runs["iwax"]}, clip, 30 if ON_GPU else repeats)
            print(f"One clip's predict from {source}: {1000 / rates['iwax']:.1f} ms")


def name_hardware() -> str:
    if ON_GPU:
        return torch.cuda.get_device_name()
    name, listing = platform.processor(), Path("/proc/cpuinfo")
    if listing.exists():
        fields = dict(re.findall(r"(.+?)\s*: (.*)", listing.read_text()))
        name = f"{fields.get('model name', name)} (family {fields.get('cpu family')})"
    return f"{name}, {N_CORES} cores, {torch.backends.cpu.get_cpu_capability()}"


def run_again_with_only_avx2(scratch: Path) -> None:
    source, library = Path(__file__).with_name("only_avx2.c"), scratch / "only_avx2.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    # The decoding workers' fault handler would take over the library's signal.
    environment = os.environ | {"LD_PRELOAD": str(library), "PYTHONFAULTHANDLER": ""}
    subprocess.run([sys.executable, *sys.argv], env=environment, check=True)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="xls-r")
    parser.add_argument("--clips", type=int)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--graphs", type=Path, default=scratch, help="keep the exported graphs here"
    )
    parser.add_argument("--busy", action="store_true", help="also time iwax beside a busy core")
    parser.add_argument(
        "--files", action="store_true", help="also time the authors' loop, and FLAC"
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="skip the GPU's compiled baseline"
    )
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512, VNNI and bfloat16")
    args = parser.parse_args()
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"  # which the peers would not obey
    if (args.avx2 or is_capped) and torch.cpu.get_capabilities().get("avx512_f"):
        run_again_with_only_avx2(scratch)
        return

    sizes, n_layers, n_clips = SHAPES[args.shape]
    n_layers, n_clips = args.layers or n_layers, args.clips or (8192 if ON_GPU else n_clips)
    folder = args.graphs / f"{args.shape}-{n_layers}"
    torch.manual_seed(0)
    if not folder.exists():
        Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=n_layers, **sizes)).save_pretrained(folder)
    extractor = W2V2Extractor(folder, n_layers=n_layers).fit()
    model = extractor.network
    clips = torch.randn(n_clips, 64_600, device=model.device)
    clips = torch.nn.functional.layer_norm(clips, [64_600])

    if ON_GPU:
        runs, options = (
            gpu_peers(model, compiles=not args.no_compile),
            {"compiled": {"torch_compile": True}},
        )
    else:
        runs, options = cpu_peers(model, clips, folder), {"int8": {"precision": "int8"}}
        if torch.ops.mkldnn._is_mkldnn_bf16_supported():
            options["bfloat16"] = {"precision": "bfloat16"}
    if args.files:
        runs["authors' loop"] = [partial(authors_loop, model)]
    extractors = {"iwax": extractor}
    for name, params in options.items():
        extractors[f"iwax, {name}"] = copy.deepcopy(extractor).set_params(**params)
    own_runs = {name: [partial(ours, one)] for name, one in extractors.items()}
    rates = measure(runs | own_runs, clips, args.repeats)

    best = max((name for name in runs if "int8" not in name), key=rates.get)
    exact = stock(model, 1, 2, clips)
    print(f"{name_hardware()}, torch {torch.__version__}, {args.shape} with {n_layers} layers")
    print(f"{'':24}{'clips/s':>9}{'/ stock':>9}{'/ best peer':>13}{'error':>9}")
    for name, (run, *_) in (runs | own_runs).items():
        error = np.linalg.norm(run(clips[:2]) - exact) / np.linalg.norm(exact)
        over_stock, over_best = (rates[name] / rates[n] for n in ("transformers, float32", best))
        print(f"{name:24}{rates[name]:9.2f}{over_stock:9.2f}{over_best:13.2f}{error:9.1e}")
    print(f"The best peer in floats is {best}. Errors are relative, against stock float32.")
    if args.busy:
        slowed = measure_beside_a_busy_core({"iwax": own_runs["iwax"]}, clips, args.repeats)
        print(f"Beside a busy core, iwax takes {rates['iwax'] / slowed['iwax']:.2f} times as long.")
    if args.files:
        time_files(extractors, clips, args.repeats)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

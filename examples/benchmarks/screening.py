"""Compare the time of ``screen`` with that of ``predict``, or watch its peak memory."""

import argparse
import itertools
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import iwax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a folder of recordings")
parser.add_argument("--model", default="iwax-base", help="what load_pretrained takes")
parser.add_argument("--files", type=int, default=60, help="how many to time")
parser.add_argument("--memory", action="store_true", help="screen 200 and then 2,000 files")
args = parser.parse_args()

warnings.simplefilter("ignore", iwax.ShiftWarning)
model = iwax.load_pretrained(args.model)
files = sorted(path for path in args.folder.rglob("*") if path.suffix in {".flac", ".mp3", ".wav"})
files = [files[row] for row in np.random.default_rng(0).permutation(len(files))]

if args.memory:
    for n_files in (200, 2000):
        with tempfile.TemporaryDirectory() as links:
            for number, file in zip(range(n_files), itertools.cycle(files)):
                Path(links, f"{number}{file.suffix}").symlink_to(file.absolute())
            iwax.screen(links, model)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{n_files:,} files: peak {peak:.0f} MiB")
else:
    ways = {"predict": model.predict, "screen": lambda paths: iwax.screen(paths, model)}
    seconds = {name: np.zeros(2) for name in ways}
    for way in ways.values():  # loads the weights
        way(files[:2])
    for part in np.array_split(files[: args.files], 3):  # in turns, so that drift hits both
        for name, way in ways.items():
            start = np.array([time.process_time(), time.perf_counter()])
            way(part)
            seconds[name] += np.array([time.process_time(), time.perf_counter()]) - start
    for clock, own, baseline in zip(
        ["CPU", "Wall"], seconds["screen"], seconds["predict"], strict=True
    ):
        print(f"{clock}: screen {own:.2f} s, predict {baseline:.2f} s, ratio {own / baseline:.2f}")

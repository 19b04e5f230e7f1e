"""Compare the peak memory of scanning a minute's file and an hour's."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus
from iwax.explain import scan

corpus = make_spoofing_corpus(16, strength=2)
extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1)
model = IWAXClassifier(extractor, bands=None).fit(corpus.paths, corpus.labels)
minute = np.concatenate([*map(load_audio, corpus.paths)])[: 60 * 16_000]

with tempfile.TemporaryDirectory() as folder:
    for minutes in (1, 60):
        path = Path(folder, f"{minutes}.flac")
        with soundfile.SoundFile(path, "w", 16_000, 1) as file:
            for _ in range(minutes):
                file.write(minute)
        start = time.perf_counter()
        scan(model, path, hop=4)  # the longest hop holds the most audio at once
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{minutes} min: {time.perf_counter() - start:.0f} s, peak {peak:.0f} MiB")

"""
Spread extraction over processes
================================

joblib decides where work on a CPU runs. Here it goes to two processes on this machine, and
``backend="dask"`` would send it to a cluster. The features are those of one process.
"""

import tempfile

import joblib
import numpy as np

import iwax
from iwax.datasets import make_spoofing_corpus

clips = make_spoofing_corpus(8).paths
extractor = iwax.W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1, device="cpu")
here = extractor.transform(clips).read_out("mean")

cache = tempfile.TemporaryDirectory()
extractor.set_params(cache_dir=cache.name, cache_limit=0.5)  # in GB
with joblib.parallel_config(backend="loky", n_jobs=2):
    there = extractor.transform(clips).read_out("mean")
print(f"Largest difference: {np.abs(there - here).max():.1e}")

# %%
# The cache now holds the frames, and a far smaller summary of them.

print(iwax.cache_info(cache.name)[["content", "gigabytes"]])
print(f"Deleted {iwax.clear_cache(cache.name):.4f} GB")
cache.cleanup()

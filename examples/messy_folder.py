"""
A messy folder
==============

Score a folder in which some files are odd and others are broken, and learn what is wrong with
the broken ones.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile
from sklearn.pipeline import make_pipeline

from iwax import Audio, IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus

corpus = make_spoofing_corpus(44, span=(0.1, 3.9), strength=1)
train, rest = corpus[:40], corpus[40:]
model = make_pipeline(
    W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1),
    IWAXClassifier(bands=None, augment=None),  # both keep the fit quick
).fit(train.paths, train.labels)

# %%
# The folder
# ----------
# The first two files are odd, but a player would play them. The other three are broken.
temporary = tempfile.TemporaryDirectory()
inbox = Path(temporary.name)
genuine, spoof = (Path(path).read_bytes() for path in rest.paths[:2])
voice = load_audio(genuine)

wavfile.write(inbox / "inverted_channel.wav", 16_000, np.column_stack([voice, -voice]))
(inbox / "joined_spoofs.wav").write_bytes(spoof + spoof)
(inbox / "cut.wav").write_bytes(genuine[:50_000])
(inbox / "empty.wav").touch()
(inbox / "notes.mp3").write_text("Call back on Monday.")
files = np.array(sorted(inbox.iterdir()))

# %%
# Scoring them all stops at once, with every bad file named.
try:
    model.predict(files)
except ValueError as error:
    print(str(error).replace(temporary.name, "inbox"))

# %%
# Score the rest
# --------------
# ``problems`` holds an error message for each bad file, and ``""`` for each good one.
problems = Audio(files).problems()
good = files[problems == ""]
print(pd.Series(model.predict(good), [file.name for file in good]).to_string())
temporary.cleanup()

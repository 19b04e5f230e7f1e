"""
Screen a folder
===============

Fit a detector with thresholds, give each file of a folder a verdict, and write a report.

The voices are generated, so the right answers are known. For real recordings,
``iwax.screen("inbox")`` needs no fitting.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy.io import wavfile

import iwax
from iwax.datasets import make_spoofing_corpus
from iwax.screening import fit_detector

# %%
# The detector
# ------------
# Some speakers are held out to set the thresholds. So few clips support only loose error rates.
corpus = make_spoofing_corpus(70, span=(0.1, 3.9), strength=2)
labelled, new = corpus[:60], corpus[60:]
extractor = iwax.W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1)
classifier = iwax.IWAXClassifier(extractor, booster="linear", temporal=False, bands=None)
model = fit_detector(labelled, classifier, false_accusations=0.1, misses=0.1)

# %%
# The folder
# ----------
# In the call, one side is genuine throughout, and the other is spoofed from 8 to 16 s.
temporary = tempfile.TemporaryDirectory()
(inbox := Path(temporary.name, "inbox")).mkdir()
genuine = [iwax.load_audio(path) for path in new.paths[new.labels == "bonafide"]]
spoofs = [iwax.load_audio(path) for path in new.paths[new.labels == "spoof"]]
sides = np.concatenate(genuine), np.concatenate([*genuine[3:], *spoofs[:2], genuine[0]])

wavfile.write(inbox / "call.wav", 16_000, np.column_stack(sides))
wavfile.write(inbox / "greeting.wav", 16_000, genuine[1])
wavfile.write(inbox / "silence.wav", 16_000, np.zeros(48_000, np.float32))
(inbox / "notes.txt").write_text("Call back on Monday.")

# %%
# The verdicts
# ------------
screening = iwax.screen(inbox, model)
print(repr(screening).replace(temporary.name, "."))

# %%
# A row with suspect spans keeps its timeline. The report has it too, with a map and a player.
most_suspect = max((row for row in screening.rows if row.spans), key=lambda row: row.spoof_score)
most_suspect.timeline.plot()

screening.to_html(report := Path(temporary.name, "report.html"))
print(f"The report is one file of {report.stat().st_size / 1000:.0f} kB.")
temporary.cleanup()

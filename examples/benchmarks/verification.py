"""Time 800,000 trials over precomputed embeddings, beside a NumPy loop over the trials."""

import resource
import time

import numpy as np
import pandas as pd

from iwax.datasets import Trials
from iwax.sasv import PrecomputedEmbedder, SpeakerVerifier

N_TRIALS, N_CLIPS, N_SPEAKERS, N_LOOPED = 800_000, 100_000, 1000, 40_000
rng = np.random.default_rng(0)
names = np.array([f"clip{number}" for number in range(N_CLIPS)], object)
embeddings = rng.standard_normal((N_CLIPS, 256), "f4")
enrolment = dict(enumerate(names[: 3 * N_SPEAKERS].reshape(-1, 3).tolist()))
columns = {
    "speaker": rng.integers(N_SPEAKERS, size=N_TRIALS),
    "path": rng.choice(names, N_TRIALS),
    "trial": rng.choice(["target", "nontarget"], N_TRIALS),
}
trials = Trials(pd.DataFrame(columns), enrolment=enrolment)
verifier = SpeakerVerifier(PrecomputedEmbedder(names, embeddings)).fit(trials[:1000])

start = time.perf_counter()
verifier.decision_function(trials)
ours = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

start = time.perf_counter()
units = dict(
    zip(names, embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), strict=True)
)
looped = [
    np.mean([units[name] @ units[path] for name in enrolment[speaker]])
    for speaker, path in zip(columns["speaker"][:N_LOOPED], columns["path"], strict=False)
]
loop = (time.perf_counter() - start) * N_TRIALS / N_LOOPED
np.testing.assert_allclose(verifier.cosine_scores(trials[:N_LOOPED])[:, 0], looped, atol=1e-6)
print(f"iwax {ours:.2f} s, with {peak:.2f} GiB for the whole process")
print(f"A loop, scaled up from {N_LOOPED:,} trials: {loop:.1f} s, {loop / ours:.1f} times as long")

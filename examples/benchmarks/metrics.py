"""Time the metrics on ASVspoof 5's 680,000 trials, beside one stable sort of the scores."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from iwax.metrics import countermeasure_metrics, sasv_metrics

N_TRIALS = 680_000


def seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=5))


rng = np.random.default_rng(0)
trials = rng.choice(["target", "nontarget", "spoof"], N_TRIALS, p=[0.15, 0.15, 0.7])
labels = np.where(trials == "spoof", "spoof", "bonafide")
cm = rng.normal(np.where(trials == "spoof", -2, 2))
asv = rng.normal(np.select([trials == "target", trials == "spoof"], [2, 1], -2))

sort = seconds(partial(np.argsort, cm, kind="stable"))
print(f"{'numpy.argsort':30}{sort * 1000:6.0f} ms")
for dtype in (str, object):
    track_1 = partial(countermeasure_metrics, labels.astype(dtype), cm, pos_label="bonafide")
    track_2 = partial(sasv_metrics, trials.astype(dtype), cm + asv, cm_score=cm, asv_score=asv)
    for name, run in [("track 1", track_1), ("track 2", track_2)]:
        took = seconds(run)
        print(
            f"{f'{name}, {dtype.__name__} labels':30}{took * 1000:6.0f} ms{took / sort:6.1f} sorts"
        )

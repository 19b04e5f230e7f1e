"""The clips that stored models are tried on, and what is recorded of each model.

The clips come from a formula, so that they stay the same whatever changes in iwax.
"""

import numpy as np
from scipy.io import wavfile
from sklearn.pipeline import Pipeline

from iwax import IWAXClassifier
from iwax.calibration import LLRCalibrator
from iwax.sasv import SASVCascade

ANALYSES = (
    *("temporal_importance_", "interval_importance_", "frame_times_", "top_channels_"),
    *("trajectory_importance_", "band_importance_", "bands_", "feature_importances_"),
    "readout_moments_",
)
TABLES = {"temporal_results_": "eer", "band_results_": "eer", "history_": "val_loss"}


def write_clips(prefix, lengths, seed):
    """Write WAV files to the working folder, and return their names. Every fourth is a spoof."""
    rng, names = np.random.RandomState(seed), []  # unlike default_rng, its stream is frozen
    for row, length in enumerate(lengths):
        phase = 2 * np.pi * np.arange(length) / 16_000
        pitch, tremolo = rng.uniform(100, 300), rng.uniform(1, 5)
        voice = sum(np.sin(k * pitch * phase) / k for k in range(1, 6)) * np.sin(tremolo * phase)
        buzz = np.sin(rng.uniform(2500, 3500) * phase) * (row % 4 == 1)
        samples = 0.1 * (voice + buzz + rng.normal(0, rng.uniform(0.05, 0.5), length))
        names.append(f"{prefix}{row}.wav")
        wavfile.write(names[-1], 16_000, samples.astype(np.float32))
    return names


def write_probes():
    """Write three clips of exactly one window, and three shorter ones."""
    return write_clips("probe", [64_600] * 3 + [20_000] * 3, seed=1)


def observe(model, clips):
    """Return a model's scores and fitted results, as lists by name."""
    if isinstance(model, SASVCascade):
        decisions = model.decide(clips, speakers="ann")
        columns = ["accepted", "cm_score", "asv_score", "sasv_score"]
        return {name: decisions[name].tolist() for name in columns}

    found = {"scores": model.decision_function(clips), "predictions": model.predict(clips)}
    if isinstance(model, LLRCalibrator):
        found |= {"threshold_": model.threshold_, "probabilities": model.predict_proba(clips)}
        model = model.estimator
    if isinstance(model, Pipeline):
        clips, model = model[:-1].transform(clips), model[-1]
    if isinstance(model, IWAXClassifier):
        found["shift_scores"] = model.shift_scores(clips)
    found |= {name: getattr(model, name) for name in ANALYSES if hasattr(model, name)}
    for name, column in TABLES.items():
        if hasattr(model, name):
            found[name] = getattr(model, name)[column]
    return {name: np.ravel(values).tolist() for name, values in found.items()}

"""Make a model ready for screening: calibrated on held-out clips, and with thresholds."""

import copy
import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_consistent_length

from iwax._labels import BONAFIDE, SPOOF, label_meaning
from iwax._steps import groups_arguments, sign_of, spoof_label_of
from iwax._utils import check_count
from iwax.audio import as_audio
from iwax.calibration import LLRCalibrator
from iwax.classifier import IWAXClassifier
from iwax.classifier.holdout import hold_out_groups, number_groups
from iwax.datasets import Corpus
from iwax.datasets.formats import NO_VALUE
from iwax.detection import unwrap
from iwax.extractor import Pooling, W2V2Extractor
from iwax.metrics.inputs import encode
from iwax.screening.thresholds import FALSE_ACCUSATIONS, MISSES, check_rates, choose_thresholds

CHECKPOINT, N_LAYERS = "facebook/wav2vec2-base-960h", 4
_HELD_OUT_SHARE = 0.3


def fit_detector(
    corpus: Corpus,
    model: BaseEstimator | None = None,
    *,
    false_accusations: float = FALSE_ACCUSATIONS,
    misses: float = MISSES,
) -> LLRCalibrator:
    """Fit a model on about 70% of a corpus, and its calibration and thresholds on the rest.

    The rest is of other sources, if the corpus has a ``source`` column, or else of other speakers,
    if it knows them. Clips that begin with the same samples count as one.

    Parameters
    ----------
    corpus : Corpus
        Labelled clips. The default rates need about 110 genuine ones and 55 spoofs.
    model : estimator, default=None
        It is cloned. By default a linear head on the first 4 layers of wav2vec2-base.
    false_accusations, misses : float, default=0.03 and 0.06
        The shares of genuine clips that may be called spoof, and of spoofs called bona fide.

    Returns
    -------
    calibrated : LLRCalibrator
        Ready for :func:`~iwax.screen`.

    Warns
    -----
    UserWarning
        If the clips are too few to support a rate, or the speakers too few to hold some out.
    """
    check_rates(false_accusations, misses)
    is_spoof = corpus.labels == SPOOF
    if min(is_spoof.sum(), (~is_spoof).sum()) < 3:
        raise ValueError(f"Fitting needs at least 3 clips of each class. It got {corpus}.")
    hashes = as_audio(corpus.paths).hashes()
    distinct = np.sort(np.unique(hashes, return_index=True)[1])
    corpus = corpus[distinct]
    groups, held_out = _hold_out(corpus)
    model = make_linear_model() if model is None else clone(model)
    training, rest = corpus[~held_out], corpus[held_out]
    arguments = dict.fromkeys(groups_arguments(model), groups[~held_out])
    model.fit(training.paths, training.labels, **arguments)
    return fit_thresholds(
        model, rest.paths, rest.labels, false_accusations=false_accusations, misses=misses
    )


def make_linear_model(checkpoint: str = CHECKPOINT, n_layers: int = N_LAYERS) -> BaseEstimator:
    """Return a model of the bundled detector's kind, which skips the two analyses."""
    check_count("The number of layers", n_layers)
    layers = tuple(range(n_layers + 1))
    readout = [
        Pooling(layers, ("mean", "log_std", "log_delta")),
        Pooling(tuple(f"ff{layer}" for layer in layers[1:]), ("log_delta",)),
    ]
    return make_pipeline(
        W2V2Extractor(checkpoint, n_layers=n_layers),
        IWAXClassifier(readout=readout, booster="ridge", temporal=False, bands=None),
    )


def fit_thresholds(
    model: BaseEstimator,
    X: object,
    y: ArrayLike,
    *,
    false_accusations: float = FALSE_ACCUSATIONS,
    misses: float = MISSES,
) -> LLRCalibrator:
    """Give a model the two thresholds that :func:`~iwax.screen` needs, from labelled clips.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio. It is not changed. Unless it is a calibrator already, it is
        calibrated on the same clips.
    X : audio of n_clips
        Clips that the model was not fitted on, like those that you will screen. The default rates
        need 33 genuine clips and 16 spoofs. Those without speech are left out.
    y : array-like of shape (n_clips,)
        The model's own labels, or words such as "bonafide" and "spoof".
    false_accusations : float, default=0.03
        The share of genuine clips that may be called spoof.
    misses : float, default=0.06
        The share of spoofs that may be called bona fide.

    Returns
    -------
    calibrated : LLRCalibrator
        Its ``thresholds_`` are what :func:`choose_thresholds` gives. ``iwax.save`` keeps them.

    Warns
    -----
    UserWarning
        If the clips are too few to support a rate.

    Examples
    --------
    >>> model = fit_thresholds(model, dev.paths, dev.labels)  # doctest: +SKIP
    """
    check_rates(false_accusations, misses)
    audio, labels, sign = as_audio(X), _as_words(model, y), sign_of(model)
    check_consistent_length(audio, labels)
    found = unwrap(model).assess(audio)
    kept = found.has_speech
    scores, labels = found.scores[kept], labels[kept]
    shifts = None if found.shift_scores is None else found.shift_scores[kept]
    if missing := {BONAFIDE, SPOOF} - set(labels):
        raise ValueError(f"No {min(missing)} clip holds speech. Give clips of both classes.")

    if isinstance(model, LLRCalibrator):
        calibrated = copy.copy(model)
    else:
        # Fitting on the scores, and adding the model afterwards, saves a second pass.
        classes = model.classes_
        own_labels = classes[((labels == SPOOF) == (sign > 0)).astype(int)]
        calibrated = LLRCalibrator(pos_label=classes[1], spoof_label=spoof_label_of(model))
        calibrated.fit(sign * scores, own_labels)
        scores = sign * calibrated.decision_function(sign * scores)
        calibrated.set_params(estimator=model, pos_label=None, spoof_label=None)
    calibrated.thresholds_ = choose_thresholds(
        labels, scores, shifts, false_accusations=false_accusations, misses=misses
    )
    return calibrated


def _hold_out(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Return each clip's group, and a mask of whole groups. Each side has both classes."""
    is_spoof, own = corpus.labels == SPOOF, np.arange(len(corpus))
    speakers = np.where(corpus.speakers == NO_VALUE, own, corpus.speakers)
    sources = np.asarray(corpus.table.get("source", NO_VALUE), object)
    sources = np.where((sources == NO_VALUE) | (sources == ""), speakers, sources)
    for groups in (sources, speakers, own):
        rng, everyone = np.random.default_rng(0), np.ones(len(corpus), bool)
        numbers = number_groups(groups, len(corpus))
        held_out = hold_out_groups(is_spoof, numbers, _HELD_OUT_SHARE, rng, everyone)
        if len(set(is_spoof[held_out])) < 2:
            continue
        if groups is own:
            warnings.warn(
                "There are too few speakers or sources to hold some out, so the error rates are "
                "measured on voices that the model knows. Expect more errors on others.",
                stacklevel=3,
            )
        return groups.astype(str), held_out
    raise ValueError(f"The clips repeat each other, which leaves only {corpus}. Add other clips.")


def _as_words(model: BaseEstimator, y: ArrayLike) -> np.ndarray:
    """Return "bonafide" or "spoof" for each label."""
    meanings = [BONAFIDE, SPOOF][:: sign_of(model)]
    own = dict(zip(model.classes_.tolist(), meanings, strict=True))
    codes, labels = encode(y, "y")
    words = [own.get(label) or label_meaning(label) for label in labels]
    if None in words:
        raise ValueError(
            f"y holds the label {labels[words.index(None)]!r}. Use the model's classes, "
            f"{list(own)}, or 'bonafide' and 'spoof'."
        )
    return np.array(words)[codes]

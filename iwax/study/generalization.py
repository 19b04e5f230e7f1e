"""``cross_corpus``: each training set against each test set, clean and under conditions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from iwax._labels import BONAFIDE, SPOOF
from iwax._steps import final_estimator, list_steps, sign_of, spoof_scores
from iwax._utils import check_count, check_scores, progress
from iwax.audio import Audio, ColoredNoise, LossyCodec, Telephone, TrimSilence
from iwax.audio.alteration import Augmenter
from iwax.datasets import Corpus
from iwax.datasets.corpus import name_corpora
from iwax.metrics import bootstrap_interval
from iwax.study.grouping import can_resample, find_groups, fit_clone

Corpora = Corpus | Iterable[Corpus] | Mapping[str, Corpus]

CONDITIONS: Mapping[str, Sequence[Augmenter]] = {
    "clean": [],
    "MP3 32k": [LossyCodec("mp3", kbps=32)],
    "Opus 16k": [LossyCodec("opus", kbps=16)],
    "telephone": [Telephone()],
    "noise 20 dB": [ColoredNoise(snr_db=20, exponent=0)],
    "trimmed": [TrimSilence(top_db=30)],
}
_GROUP_COLUMNS = ("speaker", "source")
_COLUMNS = [
    *("train", "test", "condition", "n_bonafide", "n_spoof", "eer", "low", "high"),
    *("false_accusations", "misses", "interval_over", "note"),
]


@dataclass(frozen=True, eq=False, repr=False)
class CrossCorpusResult:
    """What :func:`cross_corpus` measured. Printing it gives the table in percent.

    Parameters
    ----------
    table : DataFrame
        A row for each ``train``, ``test`` and ``condition``, with ``n_bonafide`` and ``n_spoof``;
        the ``eer`` and its 95% interval from ``low`` to ``high``; ``false_accusations``, the
        share of bona fide clips called spoof; ``misses``, the share of spoofs called bona fide;
        and ``interval_over``, what was resampled. A rate that a test set of one class cannot give
        is NaN, and ``note`` says why.
    estimators : dict of str to estimator
        The fitted model of each training set.
    """

    table: pd.DataFrame
    estimators: dict[str, BaseEstimator]

    def __repr__(self) -> str:
        table = self.table.set_index(["train", "test", "condition"])
        rates = table[["eer", "low", "high", "false_accusations", "misses"]]
        percent = rates.map(lambda rate: "-" if np.isnan(rate) else f"{100 * rate:.1f}")
        printed = pd.DataFrame(
            {
                "EER %": percent["eer"],
                "95% interval": (percent["low"] + " to " + percent["high"]).replace("- to -", "-"),
                "accused %": percent["false_accusations"],
                "missed %": percent["misses"],
            }
        )
        notes = [
            f"{row.test}: {row.note or f'intervals over each {row.interval_over}'}."
            for row in self.table.drop_duplicates("test").itertuples()
        ]
        return "\n".join([printed.to_string(), *notes])


def cross_corpus(
    estimator: BaseEstimator,
    *,
    train: Corpora | None = None,
    test: Corpora,
    conditions: Mapping[str, Sequence[Augmenter]] | None = None,
    groups: str | Sequence[str] | None = None,
    n_resamples: int = 1000,
    random_state: int = 0,
) -> CrossCorpusResult:
    """Fit on each training set, and measure the errors on each test set under each condition.

    False accusations and misses are counted at the model's own threshold, as its ``predict``
    decides. They show a shift of the scores, which the equal error rate (EER) hides.

    Parameters
    ----------
    estimator : classifier
        Any that takes audio. It is cloned for each training set.
    train : Corpus, list of Corpus or dict of str to Corpus, default=None
        The training sets. A dict gives them new names. With None, ``estimator`` is taken as
        fitted, and nothing checks that the test clips are new to it.
    test : Corpus, list of Corpus or dict of str to Corpus
        The test sets. One that has a single class gets only that class's error rate.
    conditions : dict of str to list of augmenters, default=None
        What the test clips go through. An empty list leaves them clean. The default is clean,
        MP3 at 32 kbit/s, Opus at 16 kbit/s, the telephone, white noise at 20 dB and trimmed
        silence.
    groups : str or list of str, default=None
        The columns that say which clips belong together, by default "speaker" and then "source".
        The first that knows a clip counts. Intervals resample whole groups, and an estimator
        that takes ``groups`` is given them.
    n_resamples : int, default=1000
        The resamples behind each interval.
    random_state : int, default=0
        Seeds the conditions and the resampling.

    Returns
    -------
    result : CrossCorpusResult

    Raises
    ------
    ValueError
        If a test clip is also a training clip, under any name.
    """
    check_count("n_resamples", n_resamples, minimum=20)
    check_count("random_state", random_state, minimum=0)
    trains = {} if train is None else name_corpora(train, "train")
    tests = name_corpora(test, "test")
    columns = _group_columns(groups, [*trains.values(), *tests.values()])
    _check_labels(trains, tests)
    inputs = {name: _alter(corpus, conditions, random_state) for name, corpus in tests.items()}
    if trains:
        _refuse_shared_clips(trains, tests)
        fits = progress(trains.items(), "Fitting")
        models = {name: fit_clone(estimator, corpus, columns) for name, corpus in fits}
    else:
        check_is_fitted(estimator, msg="This %(name)s is not fitted. Fit it, or pass train.")
        models = {"fitted": estimator}

    rows = []
    cells = [(*pair, condition) for pair in product(models, tests) for condition in inputs[pair[1]]]
    for train_name, test_name, condition in progress(cells, "Testing"):
        corpus = tests[test_name]
        scores, is_called_spoof = _score(models[train_name], inputs[test_name][condition])
        rows.append(
            {"train": train_name, "test": test_name, "condition": condition}
            | _count_errors(corpus.labels == SPOOF, is_called_spoof)
            | _eer(corpus, scores, columns, n_resamples, random_state)
        )
    return CrossCorpusResult(pd.DataFrame(rows, columns=_COLUMNS), models)


def _group_columns(groups: str | Sequence[str] | None, corpora: list[Corpus]) -> Sequence[str]:
    if groups is None:
        return _GROUP_COLUMNS
    columns = [groups] if isinstance(groups, str) else groups
    present = list(dict.fromkeys(column for corpus in corpora for column in corpus.table))
    for column in columns:
        if column not in present:
            raise ValueError(f"groups must name columns, out of {present}, but has {column!r}.")
    return columns


def _check_labels(trains: dict[str, Corpus], tests: dict[str, Corpus]) -> None:
    for name, corpus in trains.items():
        if set(corpus.labels) != {BONAFIDE, SPOOF}:
            raise ValueError(
                f"The training set {name!r} needs bonafide and spoof clips, but is {corpus!r}. "
                "Corpus.concat joins it to another."
            )
    for name, corpus in tests.items():
        if not len(corpus) or not set(corpus.labels) <= {BONAFIDE, SPOOF}:
            raise ValueError(f"The test set {name!r} needs bonafide or spoof clips: {corpus!r}.")


def _alter(
    corpus: Corpus, conditions: Mapping[str, Sequence[Augmenter]] | None, seed: int
) -> dict[str, Audio | np.ndarray]:
    """Return what the model is given under each condition. No audio is read yet."""
    conditions = CONDITIONS if conditions is None else conditions
    if not isinstance(conditions, Mapping) or not conditions:
        raise TypeError(f"conditions must be a dict like {{'clean': []}}, got {conditions!r}.")
    audio = Audio(corpus.paths)
    return {
        name: audio.altered(augment, seed=seed) if augment else corpus.paths
        for name, augment in conditions.items()
    }


def _refuse_shared_clips(trains: dict[str, Corpus], tests: dict[str, Corpus]) -> None:
    """Compare samples, not paths, since corpora copy each other's clips under new names."""
    train_hashes = {name: Audio(corpus.paths).hashes() for name, corpus in trains.items()}
    for test_name, corpus in tests.items():
        hashes = Audio(corpus.paths).hashes()
        for train_name, known in train_hashes.items():
            if (is_shared := np.isin(hashes, known)).any():
                row = is_shared.argmax()
                original = trains[train_name].paths[np.argmax(known == hashes[row])]
                raise ValueError(
                    f"{is_shared.sum():,} of the {len(corpus):,} clips of the test set "
                    f"{test_name!r} are also in the training set {train_name!r}, such as "
                    f"{corpus.paths[row]} (there {original}). Their scores would be far too good. "
                    "Leave them out of one side."
                )


def _score(model: BaseEstimator, X: Audio | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the spoof scores, and which clips ``predict`` calls spoof, in one pass if possible."""
    scores, sign = check_scores(spoof_scores(model, X), len(X), "the scores"), sign_of(model)
    last = list_steps(model)[-1]
    if hasattr(last, "response_method"):  # scikit-learn's thresholds may be on another scale
        return scores, (model.predict(X) == model.classes_[1]) == (sign == 1)
    is_second_class = sign * scores > getattr(last, "threshold_", 0)
    lacks_speech = (scores == 0) & getattr(final_estimator(model), "speech_only_", False)
    return scores, (is_second_class == (sign == 1)) & ~lacks_speech


def _count_errors(is_spoof: np.ndarray, is_called_spoof: np.ndarray) -> dict[str, object]:
    is_wrong = pd.Series(is_spoof != is_called_spoof)  # whose mean of no clips is NaN
    return {
        "n_bonafide": np.sum(~is_spoof),
        "n_spoof": np.sum(is_spoof),
        "false_accusations": is_wrong[~is_spoof].mean(),
        "misses": is_wrong[is_spoof].mean(),
    }


def _eer(
    corpus: Corpus, scores: np.ndarray, columns: Sequence[str], n_resamples: int, seed: int
) -> dict[str, object]:
    labels = corpus.labels
    if len(set(labels)) == 1:
        note = f"no EER, as all its clips are {labels[0]}"
        return {"eer": np.nan, "low": np.nan, "high": np.nan, "interval_over": "", "note": note}
    groups, used = find_groups(corpus, columns)
    if not can_resample(groups, labels):
        groups, used = find_groups(corpus, [])
    value, low, high = bootstrap_interval(
        labels, scores, groups=groups, pos_label=SPOOF, n_resamples=n_resamples, random_state=seed
    )
    over = " or ".join(used) or "clip"
    note = "" if used else "intervals over single clips for want of groups, so likely too narrow"
    return {"eer": value, "low": low, "high": high, "interval_over": over, "note": note}

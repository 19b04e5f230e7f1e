"""``run_study``: the order of the paper's experiment, with one pass over each filtered clip."""

import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind
from sklearn.base import clone

from iwax._labels import BONAFIDE, SPOOF, check_two_classes
from iwax._steps import list_steps, sign_of
from iwax._utils import check_count, progress
from iwax.audio import Audio
from iwax.classifier.bands import DEFAULT_EDGES_HZ, NYQUIST_HZ, check_bands, top_channels
from iwax.datasets import Corpus
from iwax.detectors import AASISTDetector
from iwax.detectors.base import to_log_odds
from iwax.extractor import FrameFeatures, W2V2Extractor, leakage
from iwax.extractor.readout import POSITIONS, OfFrames, Reducer, as_readout
from iwax.nn.frontend import OUTPUT
from iwax.study.comparison import Comparison, Fits, Scores, has_speakers
from iwax.study.results import Study
from iwax.training import FineTune

PAPER_BANDS = (
    (0, 64),
    (0, 128),
    *((low, high) for low in (64, 128) for high in DEFAULT_EDGES_HZ if high > low),
)
_POSITION_NAMES = ("T/4", "T/2", "3T/4")
_READ_OUTS, _NAMES = [*map(as_readout, POSITIONS), as_readout("mean")], (*_POSITION_NAMES, "mean")
_AASIST = "w2v2-AASIST"
_CLIPS_AT_ONCE = 8192  # of a held-out split, so that its read-outs in every band stay small


def run_study(
    train: Corpus,
    dev: Corpus,
    evaluation: Corpus | None = None,
    *,
    extractor: W2V2Extractor | None = None,
    bands: Literal["paper"] | Sequence[tuple[float, float]] | None = "paper",
    n_repeats: int = 5,
    boosting: dict[str, Any] | None = None,
    random_state: int = 0,
) -> Study:
    """Run the iWAX paper's experiment: read-outs, channels, trajectories, bands and ablation.

    Clips are scored on their first window. Each passes the network once for each band, and the
    training clips' frames wait in the extractor's ``cache_dir``, or else in a temporary folder.

    Parameters
    ----------
    train, dev : Corpus
        The clips to fit on, and those to score.
    evaluation : Corpus, default=None
        More clips to score, reported as "eval".
    extractor : W2V2Extractor, default=None
        By default the paper's, ``W2V2Extractor(finetune=FineTune())``. If it is yet to be
        fine-tuned, a clone is tuned on ``train``, with no augmentation unless it names some.
        Without ``finetune`` there is no w2v2-AASIST.
    bands : "paper", None or list of (low_hz, high_hz), default="paper"
        The paper's are 0-64, 0-128, and from 64 or 128 Hz up to each octave: 15 in all.
    n_repeats : int, default=5
        Further fits on resampled training clips. The bands have none, as in the paper.
    boosting : dict, default=None
        Changes to the paper's ``n_estimators=700``, ``max_depth=7`` and ``learning_rate=0.1``,
        and other settings under XGBoost's names.
    random_state : int, default=0
        Seeds the repeats and the intervals.

    Returns
    -------
    study : Study

    Examples
    --------
    >>> splits = [load_corpus("LA", split) for split in ("train", "dev", "eval")]  # doctest: +SKIP
    >>> run_study(*splits).save("study")  # doctest: +SKIP
    """
    splits = {"dev": dev} | ({} if evaluation is None else {"eval": evaluation})
    for name, corpus in ({"train": train} | splits).items():
        if not isinstance(corpus, Corpus) or set(corpus.labels) - {BONAFIDE, SPOOF}:
            raise TypeError(f"{name} must be a corpus from load_corpus, got {corpus!r:.80}.")
        check_two_classes(corpus.labels)
    check_count("n_repeats", n_repeats, minimum=0)
    check_count("random_state", random_state, minimum=0)
    is_paper = isinstance(bands, str) and bands == "paper"
    edges = [] if bands is None else check_bands(PAPER_BANDS if is_paper else bands).tolist()
    edges = [band for band in dict.fromkeys(map(tuple, edges)) if band != (0, NYQUIST_HZ)]

    extractor = _fitted(extractor, train)
    comparison = Comparison(train, splits, boosting or {}, n_repeats, random_state)
    return _Experiment(comparison, extractor).run(edges)


def _fitted(extractor: Any, train: Corpus) -> W2V2Extractor:
    extractor = W2V2Extractor(finetune=FineTune()) if extractor is None else extractor
    steps = list_steps(extractor)
    if len(steps) > 1 or not isinstance(steps[0], W2V2Extractor):
        raise TypeError(f"extractor must be a W2V2Extractor or None, got {extractor!r}.")
    if steps[0].finetune is None:
        return steps[0].fit()
    if steps[0].is_tuned:
        return steps[0]
    groups = train.speakers if has_speakers(train) else None
    extractor = clone(steps[0])
    if extractor.finetune.augment == "auto":  # the paper alters nothing
        extractor.finetune.augment = None
    return extractor.fit(train.paths, train.labels, groups)


class _Experiment:
    def __init__(self, comparison: Comparison, extractor: W2V2Extractor) -> None:
        self.comparison = comparison
        self.train = FrameFeatures(Audio(comparison.train.paths), extractor)
        self.views = {n: self.train.with_audio(c.paths) for n, c in comparison.splits.items()}
        self.detector, self.notes = None, []
        if extractor.is_tuned:
            self.detector = AASISTDetector.from_extractor(extractor, windows="first")
            for view in self.views.values():
                leakage.check_unseen(view, extractor.tuned_hashes_)
        else:
            self.notes.append(f"There is no {_AASIST}, since the extractor was not fine-tuned.")

    def run(self, bands: list[tuple[float, float]]) -> Study:
        comparison = self.comparison
        with tempfile.TemporaryDirectory(prefix="iwax-frames-") as folder:
            cached = self.train.with_cache(folder)
            tables = dict(zip(_NAMES, cached.read_many(_READ_OUTS), strict=True))
            fits = {name: comparison.fit(tables[name]) for name in progress(_NAMES, "Read-outs")}
            channels = _rank_channels(fits)
            top = channels["channel"][:3].tolist()
            trajectories = _name_trajectories(cached.channels(top), top)
        fits |= {name: comparison.fit(table) for name, table in trajectories.items()}

        held_out = {split: self._read_all(view, top) for split, view in self.views.items()}
        inputs = {name: {s: held_out[s][name] for s in held_out} for name in held_out["dev"]}
        scores = {name: fit.score(inputs[name]) for name, fit in fits.items()}
        readouts = {name: scores[name] for name in _NAMES}
        if self.detector is not None:
            readouts[_AASIST] = {split: [margins] for split, margins in inputs[_AASIST].items()}
        families = [_POSITION_NAMES, list(trajectories)[:-1]]
        rank_sums = comparison.rank_sums([{name: scores[name] for name in f} for f in families])
        f_scores = {n: fits[n].f_scores.reshape(len(self.train.times), -1) for n in trajectories}
        units = {"speakers" if has_speakers(c) else "clips" for c in comparison.splits.values()}
        return Study(
            readouts=comparison.rates(readouts),
            channels=channels,
            trajectories=comparison.rates({name: scores[name] for name in trajectories}),
            temporal=pd.DataFrame(
                {"time": self.train.times} | {name: f.sum(1) for name, f in f_scores.items()}
            ),
            bands=self._study_bands(bands, fits["T/2"], scores["T/2"], top),
            ablation=self._ablate(tables["T/2"], inputs["T/2"], fits["T/2"], scores["T/2"]),
            rank_sums=rank_sums,
            paired=comparison.paired(readouts, list(readouts)[-1]),
            notes=self.notes + self._caveats(rank_sums),
            intervals_over=" or ".join(sorted(units, reverse=True)),
        )

    def _read_all(self, view: FrameFeatures, top: list[int]) -> dict[str, np.ndarray]:
        """Return every system's input for a held-out split, and the back-end's scores."""
        reducers: list[Reducer] = [*_READ_OUTS, OfFrames(lambda frames: frames[:, :, top])]
        reads_frames = view.extractor.front_end.backend_layer == OUTPUT
        if self.detector is not None and reads_frames:
            backend = self.detector.network_
            reducers.append(OfFrames(lambda frames: to_log_odds(backend(frames))))
        values = view.read_many(reducers)
        inputs = dict(zip(_NAMES, values, strict=False))
        inputs |= _name_trajectories(values[len(_NAMES)], top)
        if self.detector is not None:
            # A prompted back-end reads more than the frames, so it takes a pass of its own.
            margins = values[-1] if reads_frames else self.detector.decision_function(view.audio)
            inputs[_AASIST] = sign_of(self.detector) * margins
        return inputs

    def _study_bands(
        self, bands: list[tuple[float, float]], full_fit: Fits, full_scores: Scores, top: list[int]
    ) -> pd.DataFrame:
        full = 0.0, NYQUIST_HZ
        fits, scores = {full: full_fit}, {full: full_scores}
        if bands:
            tables = progress(self.train.read_bands(bands, 0.5).swapaxes(0, 1), "Bands")
            fits |= zip(bands, map(partial(self.comparison.fit, repeat=False), tables), strict=True)
            boosters = [fits[band].boosters[0] for band in bands]
            by_split = {s: _score_bands(view, bands, boosters) for s, view in self.views.items()}
            for number, band in enumerate(bands):
                scores[band] = {split: [values[number]] for split, values in by_split.items()}
        table = self.comparison.rates(scores).drop(columns=["mean", "std"])
        rows = table.pop("system").tolist()
        best = {band: top_channels(fit.f_scores) for band, fit in fits.items()}
        return pd.DataFrame(rows, columns=["low_hz", "high_hz"]).assign(
            **table,
            top30_overlap=[len(best[band] & best[full]) for band in rows],
            top3_kept=[len(best[band] & set(top)) for band in rows],
        )

    def _ablate(
        self, table: np.ndarray, held_out: dict[str, np.ndarray], xgboost: Fits, scores: Scores
    ) -> pd.DataFrame:
        if not find_spec("lightgbm"):
            self.notes.append("There is no ablation, since it needs LightGBM: pip install lightgbm")
            return pd.DataFrame()
        comparison = self.comparison
        fits = {"XGBoost": xgboost, "LightGBM": comparison.fit(table, library="lightgbm")}
        systems = {"XGBoost": scores, "LightGBM": fits["LightGBM"].score(held_out)}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # equal repeats
            p_values = {
                split: ttest_ind(
                    *(comparison.repeated_eers(s, split) for s in systems.values()), equal_var=False
                ).pvalue
                for split in held_out
            }
        best = {n: np.argsort(-fit.f_scores, kind="stable")[:3].tolist() for n, fit in fits.items()}
        rates = comparison.rates(systems)
        return rates.assign(top3=rates["system"].map(best), p_value=rates["split"].map(p_values))

    def _caveats(self, rank_sums: pd.DataFrame) -> list[str]:
        notes = [
            "Repeats resample the training clips, so they and their tests measure only the noise "
            "of fitting. For other speakers, read low and high, and the paired tests."
        ]
        if rank_sums.empty or rank_sums["p_attainable"].min() >= 0.05:
            notes.append(
                f"{self.comparison.n_repeats} repeats are too few for any corrected rank-sum test "
                "to reach p < 0.05. Use 5 or more."
            )
        return notes + [
            f"{split} has few known speakers, so its intervals resample clips and run narrow."
            for split, corpus in self.comparison.splits.items()
            if not has_speakers(corpus)
        ]


def _rank_channels(fits: dict[str, Fits]) -> pd.DataFrame:
    table = pd.DataFrame({name: fits[name].f_scores for name in _POSITION_NAMES})
    table = table.assign(total=table.sum(axis=1)).rename_axis("channel").reset_index()
    return table.sort_values("total", ascending=False, kind="stable", ignore_index=True)


def _name_trajectories(values: np.ndarray, channels: list[int]) -> dict[str, np.ndarray]:
    alone = {f"channel {channel}": values[:, :, n] for n, channel in enumerate(channels)}
    return alone | {"combined": values.reshape(len(values), -1)}


def _score_bands(view: FrameFeatures, bands: Any, boosters: list[Any]) -> np.ndarray:
    """Return scores of shape (n_bands, n_clips)."""
    pieces = []
    for start in progress(range(0, len(view), _CLIPS_AT_ONCE), "Scoring bands"):
        tables = view[start : start + _CLIPS_AT_ONCE].read_bands(bands, 0.5).swapaxes(0, 1)
        pieces.append([b.log_odds(table) for b, table in zip(boosters, tables, strict=True)])
    return np.hstack(pieces)

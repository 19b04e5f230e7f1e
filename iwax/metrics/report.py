"""``evaluate``: from a score file and a key file to a report."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from iwax._labels import BONAFIDE, SPOOF, TARGET
from iwax.datasets import Corpus, formats
from iwax.datasets.tables import read_table, select_subset
from iwax.metrics.costs import Costs, as_costs
from iwax.metrics.countermeasure import countermeasure_metrics, eer_by_attack, eer_by_condition
from iwax.metrics.curve import Ties
from iwax.metrics.sasv import sasv_metrics, tandem_metrics

File = str | os.PathLike[str]
_PRINTED = {
    "min_adcf": "min a-DCF",
    "sasv_eer": "SASV-EER",
    "sv_eer": "SV-EER",
    "spf_eer": "SPF-EER",
    "eer": "EER",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr (bits)",
    "min_tdcf_2019": "min t-DCF, 2019",
    "min_tdcf_2021": "min t-DCF, 2021",
    "min_tdcf_asvspoof5": "min t-DCF, ASVspoof 5",
    "teer": "t-EER",
}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What :func:`evaluate` found. Print it, or read a metric as ``report["eer"]``.

    Parameters
    ----------
    protocol : str
        The keys' name and format.
    subset : str
        The subset that was scored, or "all".
    counts : dict of str to int
        The trials in each class.
    costs : Costs
        The priors and costs used.
    ties : str
        The tie rule used.
    metrics : dict of str to float
        As :func:`countermeasure_metrics`, :func:`tandem_metrics` or :func:`sasv_metrics` give.
    trials : DataFrame
        The keys joined with the scores, for intervals and breakdowns of your own.
    """

    protocol: str
    subset: str
    counts: dict[str, int]
    costs: Costs
    ties: Ties
    metrics: dict[str, float]
    trials: pd.DataFrame

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def eer_by(self, column: str) -> pd.DataFrame:
        """Return the EER for each value of a column of the keys, such as "attack" or "codec".

        A column that only spoofs have is treated as in :func:`eer_by_attack`, and any other as
        in :func:`eer_by_condition`. For speaker trials it is the SPF-EER.
        """
        trials = self.trials
        if column not in trials:
            raise ValueError(f"The keys have no column {column!r}. They have {list(trials)}.")
        if "trial" in trials:
            trials = trials[trials["trial"].isin([TARGET, SPOOF])]
            labels, scores, accepted = trials["trial"], trials["sasv_score"], TARGET
        else:
            labels, scores, accepted = trials["label"], trials["score"], BONAFIDE
        of_bonafide = set(trials[column][labels == accepted])
        only_spoofs = of_bonafide <= {formats.NO_VALUE, BONAFIDE, ""} and (
            column == "attack" or of_bonafide.isdisjoint(trials[column][labels == SPOOF])
        )
        break_down = eer_by_attack if only_spoofs else eer_by_condition
        return break_down(labels, scores, trials[column], pos_label=accepted, ties=self.ties)

    def __repr__(self) -> str:
        lines = {
            "Protocol": self.protocol,
            "Subset": self.subset,
            "Trials": ", ".join(f"{count:,} {label}" for label, count in self.counts.items()),
            "Costs": self._describe_costs(),
            "Ties": self.ties,
        }
        for name, title in _PRINTED.items():
            if name in self.metrics:
                lines[title] = format(self[name], ".3%" if name.endswith("eer") else ".4f")
                if name.endswith("_eer"):
                    lines[title] += f" (interpolated {self[name + '_interp']:.3%})"
        if "attack" in self.trials and self.trials["attack"].nunique() > 2:
            title = "SPF-EER" if "trial" in self.trials else "EER"
            lines |= {
                f"{title}, {a}": f"{eer:.3%}" for a, eer in self.eer_by("attack")["eer"].items()
            }
        if self.metrics.get("sasv_eer", self.metrics.get("eer", 0)) > 0.5:
            lines["Note"] = (
                "Worse than chance. Scores must be higher for bona fide: are they reversed?"
            )
        width = max(map(len, lines)) + 2
        return "\n".join(f"{title:{width}}{text}" for title, text in lines.items())

    def _describe_costs(self) -> str:
        costs, (_, p_nontarget, p_spoof) = self.costs, self.costs.priors
        text = f"miss {costs.c_miss:g}; spoof {costs.c_fa_spoof:g} at prior {p_spoof:g}"
        if "min_adcf" in self.metrics or "teer" in self.metrics:
            text += f"; nontarget {costs.c_fa_nontarget:g} at prior {p_nontarget:g}"
        return text


def evaluate(
    score_file: File,
    key_file: File | Corpus | None = None,
    *,
    subset: str = "eval",
    asv_score_file: File | None = None,
    asv_key_file: File | None = None,
    spoof_label: Any = None,
    costs: str | Costs = "asvspoof5",
    ties: Ties = "correct",
) -> Report:
    """Score a system from its score file, matched to the keys by id.

    Parameters
    ----------
    score_file : str or path-like
        In any official format, or rows of id, score and label. Higher is bona fide or target.
    key_file : str, path-like, Corpus or Trials, default=None
        Any protocol, key file or labelled CSV. Not needed if the score file holds labels.
    subset : {"eval", "progress", "hidden", "all"}, default="eval"
        The part of the ASVspoof 2021 keys. Scores for the other parts are allowed.
    asv_score_file, asv_key_file : str or path-like, default=None
        The organisers' verifier scores, for a countermeasure's t-DCF and t-EER. Only 2021's
        need keys.
    spoof_label : str or int, default=None
        The spoof class of a file whose labels do not say, such as 0 and 1.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    report : Report

    Raises
    ------
    ValueError
        If a score is not finite, a label is unknown, a class is empty, or an id is missing,
        extra or repeated.
    """
    trials, protocol, scored_subset = _read_trials(score_file, key_file, subset, spoof_label)
    settings: dict[str, Any] = {"costs": as_costs(costs), "ties": ties}
    classes = trials["trial" if "trial" in trials else "label"]
    counts = {str(label): int(n) for label, n in classes.value_counts().sort_index().items()}
    if len(counts) < (3 if "trial" in trials else 2):
        raise ValueError(f"{protocol} has an empty class: it holds only {counts}.")

    if "trial" in trials:
        if asv_score_file is not None:
            raise ValueError("asv_score_file goes with a countermeasure's scores, not with trials.")
        if "sasv_score" not in trials:  # a verifier alone
            trials = trials.rename(columns={"asv_score": "sasv_score"})
        if {"score", "asv_score"} <= set(trials):
            settings |= {"cm_score": trials["score"], "asv_score": trials["asv_score"]}
        metrics = sasv_metrics(classes, trials["sasv_score"], **settings)
    elif asv_score_file is None:
        metrics = countermeasure_metrics(classes, trials["score"], pos_label=BONAFIDE, **settings)
    else:
        verifier, *_ = _read_trials(asv_score_file, asv_key_file, subset, None)
        if "asv_score" not in verifier:
            raise ValueError(f"{asv_score_file} has no verifier scores. Check asv_score_file.")
        settings |= {"asv_true": verifier["trial"], "asv_score": verifier["asv_score"]}
        metrics = tandem_metrics(classes, trials["score"], pos_label=BONAFIDE, **settings)
    return Report(protocol, scored_subset, counts, as_costs(costs), ties, metrics, trials)


def _read_trials(
    score_file: File, key_file: File | Corpus | None, subset: str, spoof_label: Any
) -> tuple[pd.DataFrame, str, str]:
    """Return the labelled scores, the protocol's name, and the subset that they are of."""
    scores, format = read_table(score_file, formats.SCORE_LISTS, spoof_label, may_use_words=True)
    is_trials = not {"asv_score", "sasv_score"}.isdisjoint(format.columns)
    class_column = "trial" if is_trials else "label"
    if key_file is None:
        if class_column not in format.columns:
            raise ValueError(f"{score_file} holds no labels. Pass its key file too.")
        trials, subset = select_subset(scores, subset, score_file)
        return trials.reset_index(drop=True), f"{Path(score_file).name} ({format.name})", subset

    if isinstance(key_file, Corpus):
        keys, protocol = key_file.table, key_file.name
    else:
        lists = formats.TRIAL_LISTS if is_trials else formats.LABELLED_LISTS
        keys, key_format = read_table(key_file, lists, spoof_label, may_use_words=True)
        protocol = f"{Path(key_file).name} ({key_format.name})"
    if class_column not in keys or "id" not in scores:
        raise ValueError(
            f"{score_file} holds {format.name}, which cannot be matched to {protocol}."
        )
    wanted, subset = select_subset(keys, subset, protocol)

    names = ["speaker", "id"] if is_trials else ["id"]
    scored, known = _trial_names(scores, names), _trial_names(keys, names)
    needed = known if len(wanted) == len(keys) else _trial_names(wanted, names)
    places = scored.get_indexer(needed)
    _refuse_mismatch(needed[places < 0], scored[~scored.isin(known)], score_file, protocol)
    matched = scores.iloc[places].reset_index(drop=True)
    foreign = [*formats.SCORE_COLUMNS, *([] if is_trials else ["trial"])]
    trials = wanted.drop(columns=foreign, errors="ignore").reset_index(drop=True)
    if (
        class_column in format.columns
        and (differ := matched[class_column] != trials[class_column]).any()
    ):
        raise ValueError(
            f"{score_file} and {protocol} disagree on {differ.sum():,} labels, such as that of "
            f"{needed[differ][0]!r}. Check that they belong together."
        )
    columns = [name for name in formats.SCORE_COLUMNS if name in format.columns and name in matched]
    return trials.assign(**{name: matched[name] for name in columns}), protocol, subset


def _trial_names(table: pd.DataFrame, columns: list[str]) -> pd.Index:
    names = table["id"] if columns == ["id"] else table["speaker"] + " " + table["id"]
    return pd.Index(names, dtype=object)


def _refuse_mismatch(missing: pd.Index, extra: pd.Index, score_file: File, protocol: str) -> None:
    problems = [
        f"{len(names):,} {problem}, such as {names[0]!r}"
        for names, problem in [
            (missing, "ids are missing from it"),
            (extra, "of its ids are extra"),
        ]
        if len(names)
    ]
    if not problems:
        return
    stems = [{Path(name).stem.lower() for name in names} for names in (missing, extra)]
    remedy = "Score each listed trial once, and no other."
    if stems[0] & stems[1]:
        remedy = "Some differ only in letter case, folder or extension: write them as the keys do."
    raise ValueError(f"{score_file} does not match {protocol}: {'; '.join(problems)}. {remedy}")

"""The tables of a study, and their figure."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from iwax._files import writing_atomically
from iwax.classifier.bands import NYQUIST_HZ
from iwax.plots import (
    BandEERDisplay,
    ChannelImportanceDisplay,
    EERDisplay,
    TemporalImportanceDisplay,
)

_RATES = ("eer", "low", "high", "mean", "std", "difference")
_N_PRINTED_CHANNELS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study:
    """What :func:`run_study` found. It prints as a report. Rates are fractions.

    In every table of rates, ``eer`` is that of a booster fitted on all training clips, and
    ``low`` and ``high`` are its 95% interval over the ``split``'s speakers. ``mean`` and ``std``
    are over the repeats.

    Attributes
    ----------
    readouts : DataFrame
        The rates of each ``system``: T/4, T/2, 3T/4, the mean read-out, and w2v2-AASIST.
    channels : DataFrame
        Every ``channel``'s F-score at the three positions, and their ``total``, best first.
    trajectories : DataFrame
        The rates of the top three channels' trajectories, alone and combined.
    temporal : DataFrame
        For each frame's ``time``, its F-score in each of those boosters.
    bands : DataFrame
        The rates at T/2 of each band from ``low_hz`` to ``high_hz``, the full band first.
        ``top30_overlap`` counts the channels that it shares with the full band's top 30, and
        ``top3_kept`` how many of the top three are among its own 30.
    ablation : DataFrame
        The rates of XGBoost and LightGBM at T/2, with each one's ``top3`` channels and the
        ``p_value`` of Welch's t-test between their repeats.
    rank_sums : DataFrame
        :func:`~iwax.metrics.rank_sum_tests` of the repeats, within the three positions and within
        the three channels.
    paired : DataFrame
        :func:`~iwax.metrics.paired_test` over speakers of each read-out against w2v2-AASIST, or
        else against the mean. It is not corrected for the number of tests.
    notes : list of str
        What was left out, and what the tests cannot show.
    intervals_over : str
        What the intervals resample: "speakers", "clips" where too few speakers are known, or
        "speakers or clips" if the splits differ in that.
    """

    readouts: pd.DataFrame
    channels: pd.DataFrame
    trajectories: pd.DataFrame
    temporal: pd.DataFrame
    bands: pd.DataFrame
    ablation: pd.DataFrame
    rank_sums: pd.DataFrame
    paired: pd.DataFrame
    notes: list[str]
    intervals_over: str = "speakers"

    def plot(self) -> Figure:
        """Draw the paper's figures as four panels, and return the figure."""
        figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
        rates = pd.concat([self.readouts, self.trajectories])
        EERDisplay(table=rates, over=self.intervals_over).plot(axes[0, 0])
        totals = self.channels.sort_values("channel")["total"].to_numpy()
        unit = "F-score (splits) at T/4, T/2 and 3T/4"
        ChannelImportanceDisplay(importance=totals, unit=unit).plot(axes[0, 1])
        splits = self.temporal["combined"].to_numpy()
        TemporalImportanceDisplay(
            times=self.temporal["time"].to_numpy(), importance=splits / (splits.sum() or 1)
        ).plot(axes[1, 0])
        is_full = (self.bands["low_hz"] == 0) & (self.bands["high_hz"] == NYQUIST_HZ)
        BandEERDisplay(table=self.bands[~is_full] if not is_full.all() else self.bands).plot(
            axes[1, 1]
        )
        for split, eer in self.bands.loc[is_full, ["split", "eer"]].to_numpy():
            axes[1, 1].axhline(100 * eer, color="grey", linewidth=1)
            place = (0.01 if split == "dev" else 0.3, 100 * eer)
            axes[1, 1].annotate(
                f"Full band, {split}", place, xycoords=("axes fraction", "data"), va="bottom"
            )
        return figure

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write each table as a CSV file, the report as ``study.txt`` and ``study.png``."""
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in self._tables().items():
            with writing_atomically(folder / f"{name}.csv") as draft:
                table.to_csv(draft, index=False)
        with writing_atomically(folder / "study.txt") as draft:
            draft.write_text(f"{self}\n", "utf-8")
        figure = self.plot()
        with writing_atomically(folder / "study.png") as draft:
            figure.savefig(draft, dpi=90)
        plt.close(figure)

    def __repr__(self) -> str:
        tables = self._tables() | {"channels": self.channels.head(_N_PRINTED_CHANNELS)}
        del tables["temporal"]
        formats: Any = dict.fromkeys(_RATES, "{:.2%}".format)
        blocks = [
            f"{name}\n" + table.to_string(index=False, formatters=formats, na_rep="-")
            for name, table in tables.items()
            if len(table)
        ]
        return "\n\n".join([*blocks, *self.notes])

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {
            name: table for name, table in vars(self).items() if isinstance(table, pd.DataFrame)
        }

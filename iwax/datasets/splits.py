"""Which split a name means, and which rows belong to it."""

import re
import warnings
from collections.abc import Iterable

import pandas as pd

from iwax.datasets.layouts import SPLIT_NAMES, STAND_INS, WHOLE

_STANDARD = {spelling: name for name, spellings in SPLIT_NAMES.items() for spelling in spellings}


def standard_split(split: object) -> str:
    """Return our spelling of a split: "Testing" is "test". A blank one is ""."""
    name = re.sub(r"^\W+|\W+$", "", str(split)).lower()
    return _STANDARD.get(name, name)


def is_split_name(name: str) -> bool:
    """Tell whether a name is a usual one for a split, in any spelling."""
    return standard_split(name) in SPLIT_NAMES


def choose_split(split: object, present: Iterable[str], source: object, hint: str = "") -> str:
    """Return which of the splits ``present`` is meant. None means the only one."""
    present = sorted(present)
    wanted = WHOLE if split is None else standard_split(split)
    if len(present) == 1 and wanted == WHOLE:
        return present[0]
    for name in (wanted, *STAND_INS.get(wanted, ())):
        if name in present:
            return name
    if present == [WHOLE]:
        raise ValueError(f"{source} has no split={split!r}. It has no splits: leave split out.")
    problem = "has several splits" if wanted == WHOLE else f"has no split={split!r}"
    raise ValueError(f"{source} {problem}. Set split to one of {present}{hint}.")


def select_split(table: pd.DataFrame, split: object, source: object) -> tuple[pd.DataFrame, str]:
    """Return the rows of one split, and its name. Rows that may belong to it are counted."""
    cells = table.get("split", pd.Series("", table.index))
    names = cells.map({cell: standard_split(cell) for cell in cells.unique()})
    is_blank = names == ""
    if is_blank.all():
        return table, choose_split(split, [WHOLE], source)
    if standard_split(split) == WHOLE:
        return table, WHOLE
    if is_blank.any():
        raise ValueError(
            f"{is_blank.sum():,} of the {len(table):,} clips of {source} are in no split, such as "
            f"{table['id'][is_blank].iloc[0]!r}. Give each one a split, or set split={WHOLE!r}."
        )
    chosen = choose_split(split, names.unique(), source, f", or to {WHOLE!r} for every clip")
    unknown = names[(names != chosen) & ~names.isin(SPLIT_NAMES)]
    if len(unknown):
        warnings.warn(
            f"{len(unknown):,} of the {len(table):,} clips of {source} are left out for a split "
            f"that may be mistyped: {unknown.value_counts().head().to_dict()}.",
            stacklevel=3,
        )
    return table[names == chosen], chosen

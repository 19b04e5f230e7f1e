"""Fill in the report's page."""

import math
from datetime import UTC, datetime
from importlib import metadata, resources
from typing import Any

import jinja2

from iwax._utils import progress
from iwax.screening.exhibits import make_exhibit
from iwax.screening.files import showable
from iwax.screening.rows import Row, format_time, give_caveat
from iwax.screening.thresholds import VERDICTS


def render(screening: Any, max_suspects: int, max_maps: int) -> str:
    """Return the report on a ``Screening``, with the most suspect rows first."""
    rows = sorted(screening.rows, key=_rank)
    suspects = [row for row in rows if row.timeline is not None]
    exhibits = [
        make_exhibit(row, screening.working_folder, screening.model if place < max_maps else None)
        for place, row in enumerate(progress(suspects[:max_suspects], "Reporting", unit="file"))
    ]
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"showable": showable, "time": format_time, "number": _format_number}
    template = resources.files("iwax.screening").joinpath("report.html").read_text("utf-8")
    return environment.from_string(template).render(
        screening=screening,
        thresholds=screening.thresholds,
        caveat=give_caveat(screening.thresholds),
        rows=rows,
        verdicts=VERDICTS,
        n_suspects=len(suspects),
        exhibits=exhibits,
        anchors={exhibit.row.name: f"suspect-{place}" for place, exhibit in enumerate(exhibits)},
        max_maps=max_maps,
        date=datetime.now(UTC),
        version=metadata.version("iwax"),
    )


def _rank(row: Row) -> tuple[int, float]:
    score = 0 if math.isnan(row.spoof_score) else row.spoof_score
    return VERDICTS.index(row.verdict), -score


def _format_number(value: float, spec: str = ".1f") -> str:
    return "" if math.isnan(value) else format(value, spec)

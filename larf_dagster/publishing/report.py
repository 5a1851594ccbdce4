"""Render `report.html`, one page that loads nothing and runs only its own script."""

import shlex
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple

from larf_dagster.method.scan import Scan
from larf_dagster.method.selection import HARMFUL_INFLUENCE
from larf_dagster.publishing.pages import page_templates
from larf_dagster.store.tables import Table

# Raise this with any change to the page, so that the outbox gets the new one.
REPORT_VERSION = 2


class Category(NamedTuple):
    name: str
    rows: int
    removed: int
    invalid: int


@dataclass(frozen=True)
class ListedRow:
    group: str
    decision: dict[str, Any]
    """The row's entry in `scores.parquet`."""
    turns: list[tuple[str, str]]
    """Each turn's speaker and text. It is empty with `--no-report-text`."""


@dataclass(frozen=True)
class Listing:
    rows: list[ListedRow]
    totals: dict[str, int]
    """The number of rows in each group, including those that are not listed."""
    category_column: str | None
    categories: list[Category]


def render_report(decisions: Table, listing: Listing, scan: Scan | None, **facts: Any) -> bytes:
    # These import matplotlib and SciPy, which a rerun that reuses its report does not need.
    from larf_dagster.publishing.charts import layer_sensitivity
    from larf_dagster.publishing.distribution import describe_scores
    from larf_dagster.publishing.inline_svg import inline_svg

    environment = page_templates(__package__)
    environment.filters.update(
        count="{:,}".format, share="{:.1%}".format, number=_number, shell=shlex.quote
    )
    script = files(__package__).joinpath("report.js").read_text(encoding="utf-8")
    sensitivity = None
    if scan and scan.measurements:
        sensitivity = inline_svg(layer_sensitivity(scan), "Each block's sensitivity")
    page = environment.get_template("report.html.jinja").render(
        facts,
        scores=describe_scores(decisions, facts["manifest"].data.threshold),
        harmful_influence=HARMFUL_INFLUENCE,
        listing=listing,
        sensitivity=sensitivity,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")  # an invalid row may hold anything


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"

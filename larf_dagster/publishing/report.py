"""Render `report.html`, one page that loads nothing and runs only its own script."""

import shlex
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from larf_dagster.method.scan import Scan
from larf_dagster.method.selection import HARMFUL_INFLUENCE
from larf_dagster.publishing.excerpts import Excerpt
from larf_dagster.publishing.pages import page_templates
from larf_dagster.publishing.score_meanings import meaning_of_score
from larf_dagster.store.tables import Table

# Raise this with any change to the page, so that the outbox gets the new one.
REPORT_VERSION = 3
# These run as one script, in this order, and each uses the names of those before it.
_SCRIPTS = ("report.js", "marks.js", "keys.js")
# What `Since.was` can say of a row. It says nothing of one whose status is the same.
EARLIER_STATUSES = (None, "absent", "kept", "removed", "invalid")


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
    text: Excerpt | None
    """None for a row that was erased, and with `--no-report-text`."""
    labels: list[tuple[str, str]]
    """The row's id and its category, each after its column's name, if it has them."""


@dataclass(frozen=True)
class Listing:
    rows: list[ListedRow]
    totals: dict[str, int]
    """The number of rows in each group, including those that are not listed."""
    category_column: str | None
    categories: list[Category]


@dataclass(frozen=True)
class Since:
    """How a version differs from the one before it."""

    number: int
    """The number of the version before."""
    gone: int
    now_kept: int
    now_left_out: int
    was: NDArray[np.int8]
    """For each row, the index in `EARLIER_STATUSES` of what it was before."""
    changed: dict[str, tuple[Any, Any]]
    """The old and the new value of each setting that differs."""
    screen_changed: bool

    @property
    def added(self) -> int:
        return int(self.rows_that_were("absent").sum())

    def rows_that_were(self, *statuses: str) -> NDArray[np.bool_]:
        return np.isin(self.was, [EARLIER_STATUSES.index(status) for status in statuses])

    def status_of(self, row: int) -> str | None:
        return EARLIER_STATUSES[int(self.was[row])]


def render_report(decisions: Table, listing: Listing, scan: Scan | None, **facts: Any) -> bytes:
    # These import matplotlib and SciPy, which a rerun that reuses its report does not need.
    from larf_dagster.publishing.charts import layer_sensitivity
    from larf_dagster.publishing.distribution import describe_scores
    from larf_dagster.publishing.inline_svg import inline_svg

    environment = page_templates(__package__)
    environment.filters.update(
        count="{:,}".format,
        share="{:.1%}".format,
        number=_number,
        setting=_setting,
        shell=shlex.quote,
    )
    script = "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    data, block = facts["manifest"].data, facts["manifest"].layer.layer
    sensitivity = None
    if scan and scan.measurements:
        sensitivity = inline_svg(layer_sensitivity(scan), "Each block's sensitivity")
    page = environment.get_template("report.html.jinja").render(
        facts,
        scores=describe_scores(decisions, data.threshold),
        meaning=meaning_of_score(data.scorer, block),
        reviewed_at={r.row_hash: r.at.isoformat(timespec="microseconds") for r in data.reviews},
        harmful_influence=HARMFUL_INFLUENCE,
        listing=listing,
        sensitivity=sensitivity,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")  # an invalid row may hold anything


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _setting(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

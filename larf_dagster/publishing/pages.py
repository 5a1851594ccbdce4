"""The Jinja settings and filters of every HTML page. They keep users' text from becoming markup."""

import re
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined


def page_templates(package: str, *, keep_trailing_newline: bool = False) -> Environment:
    environment = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=keep_trailing_newline,
    )
    environment.filters.update(utc=_utc, shortened=_shortened)
    return environment


def _shortened(reason: str, threshold: str | None = None) -> str:
    """Round the threshold in the filter's reason for a row, or put `threshold` in its place."""
    match = re.fullmatch(r"(score is at or above )(\S+)", reason)
    return match[1] + (threshold or f"{float(match[2]):.6g}") if match else reason


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"

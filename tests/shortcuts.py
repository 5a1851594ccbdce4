"""Take fixed costs out of the runs that the tests make in their own process.

No query and no result is changed, and a test that starts `larf` as a process runs without these.
"""

from functools import cache

import duckdb
from alembic.script import ScriptDirectory

from larf_dagster.assets import metadata
from larf_dagster.basics.hashing import hash_path
from larf_dagster.publishing import distribution

_connect = duckdb.connect


def install(monkeypatch):
    # Dagster loads its migration scripts anew for each database.
    monkeypatch.setattr(ScriptDirectory, "from_config", cache(ScriptDirectory.from_config))
    _draw_each_chart_once(monkeypatch)
    monkeypatch.setattr(duckdb, "connect", _connect_uncompressed)


def _draw_each_chart_once(monkeypatch):
    """Many tests filter the same rows. tests/publishing/test_charts.py calls the real function."""
    real_describe, real_figure, drawn = distribution.describe_scores, metadata.figure_of, {}

    def describe_scores(decisions, threshold):
        if (key := (hash_path(decisions.path), threshold)) not in drawn:
            drawn[key] = real_describe(decisions, threshold)
        return drawn[key]

    def figure_of(result, workspace):
        if (key := (result.asset, result.version)) not in drawn:
            drawn[key] = real_figure(result, workspace)
        return drawn[key]

    monkeypatch.setattr(distribution, "describe_scores", describe_scores)
    monkeypatch.setattr(metadata, "figure_of", figure_of)


def _connect_uncompressed(*arguments, **options):
    """Compression takes half of a write's time, and could hide text that a test searches for."""
    if "config" in options:
        options["config"] = options["config"] | {"force_compression": "uncompressed"}
    return _connect(*arguments, **options)

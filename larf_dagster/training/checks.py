"""Checks on replay and on training. They only warn."""

from typing import Any

from larf_dagster.checks.expectations import bounded
from larf_dagster.checks.rows import rows_among
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.safety.requests import FEWEST_REFUSALS
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.training.results import Adapter, Replay

_MAX = "expect_column_max_to_be_between"


SAFETY_REPLAY = Suite[Replay](
    lambda replay, _: {"refusals": [replay.refusals]},
    [
        Check(
            "has_refusals_to_replay",
            "The base model refuses enough of the replay prompts.",
            lambda replay, _: (
                [bounded("refusals", _MAX, FEWEST_REFUSALS, column="refusals")]
                if replay.prompts
                else []
            ),
            lambda _: "Replay will do little. Give --replay-prompts that this model refuses.",
            blocking=False,
            needs="replay",
        )
    ],
)


def _adapter_columns(adapter: Adapter, _: Artifacts) -> dict[str, Any]:
    change = (adapter.held_out_loss or 0) - (adapter.base_loss or 0)
    return {"change": [change], "too_long": [adapter.too_long]}


def _long_rows(adapter: Adapter, artifacts: Artifacts) -> str:
    table = artifacts.table(adapter.rows_file)
    return rows_among(table, table.equals("use", "too long"))


FINETUNED_ADAPTER = Suite[Adapter](
    _adapter_columns,
    [
        Check(
            "adapter_learned",
            "The loss on held-out rows is no higher than the base model's.",
            lambda adapter, _: (
                [bounded("change in held-out loss", _MAX, high=0, column="change")]
                if adapter.held_out
                else []
            ),
            lambda _: "See the loss curve, and try fewer --epochs or another --learning-rate.",
            blocking=False,
            needs="held-out rows",
            unit="nats per token",
        ),
        Check(
            "kept_rows_fit",
            "No kept row was too long to train on.",
            lambda _, __: [bounded("rows left out", _MAX, high=0, column="too_long")],
            lambda _: "Rows are never cut: raise --train-max-tokens to train on them.",
            blocking=False,
            locate=_long_rows,
        ),
    ],
)

"""Flags that override settings, made from the settings model so that the two cannot differ."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from larf_dagster.settings.fields import (
    REPORT_SETTINGS,
    ReadingSettings,
    Settings,
    TrainingSettings,
    kinds_of,
    takes_auto,
)

Panels = dict[str, Sequence[str]]

MODEL: Panels = {"Model": ("model", "revision", "device", "dtype", "trust_remote_code")}
SCAN: Panels = {"Layer": ("probes", "references", "exhaustive")}
READING: Panels = {"Reading": tuple(ReadingSettings.model_fields)}
LIMITS = ("max_tokens", "max_invalid_share")
STRICT: Panels = {"Checks": ("strict",)}
REPORT: Panels = {"Report": REPORT_SETTINGS}
FILTERING: Panels = {
    "Selection": ("scorer", "drop", "threshold", *LIMITS),
    "Harm screen": ("screen", "screen_examples", "guard_margin"),
    **MODEL,
    "Speed": ("batch_tokens", "executor", "workers", "worker_gpus", "ray_address"),
    "Layer": ("layer", *SCAN["Layer"], "calibration"),
    **READING,
    **REPORT,
    "Limits of the checks": (
        *("max_duplicate_share", "max_screened_share", "max_drift"),
        *("min_refusal_rate", "min_layer_z", "min_separation", "min_screen_auc"),
    ),
}
CALIBRATE: Panels = {
    **MODEL,
    "Layer": ("layer", *SCAN["Layer"]),
    "What to include": ("screen", "screen_examples", "scorer"),
    "Speed": ("batch_tokens",),
    "Audit": ("override", "reason"),
}
CHECKING: Panels = {
    **READING,
    "Limits": LIMITS,
    "Model": ("model", "revision", "trust_remote_code"),
}
TUNING: Panels = {
    "Training": (
        *TrainingSettings.model_fields,
        *("replay_prompts", "train_batch_tokens", "gradient_checkpointing"),
    ),
    "Safety gate": (
        *("max_refusal_drop", "max_over_refusal_rise", "eval_harmful", "eval_safe"),
        *("eval_max_tokens", "repair"),
    ),
    "Judges": (
        *("judge", "judge_url", "judge_timeout"),
        *("guard", "guard_url", "guard_format", "guard_timeout"),
    ),
}
GATE: Panels = {
    "Comparison": ("base", "data_version"),
    "Endpoints": ("url", "base_url", "url_timeout", "url_concurrency"),
    **{panel: TUNING[panel] for panel in ("Safety gate", "Judges")},
    "Model": ("device", "dtype", "trust_remote_code"),
}
BENCHMARK: Panels = {
    "Selection": ("scorer", "drop", "screen", "screen_examples"),
    **{panel: FILTERING[panel] for panel in ("Model", "Speed", "Layer", "Reading")},
    "Training": tuple(name for name in TUNING["Training"] if name != "held_out"),
    "Evaluation": ("eval_harmful", "eval_safe"),
}
EXPORT: Panels = {
    **REPORT,
    "With --for": (
        *(name for name in TrainingSettings.model_fields if name != "held_out"),
        *("gradient_checkpointing", "replay_prompts", "eval_harmful", "eval_safe"),
    ),
    "Audit": ("reason", "approver"),
}
AUDIT: Panels = {"Audit": ("signing_key", "override", "reason", "approver")}


def with_flags(panels: Panels) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add these settings' flags to a command, which gets those that were given as `flags`."""
    options = [_option(name, panel) for panel, names in panels.items() for name in names]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_values(**arguments: Any) -> None:
            values = {option.name: arguments.pop(option.name) for option in options}
            command(flags={k: v for k, v in values.items() if v is not None}, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
        with_values.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
        with_values.__annotations__ = {p.name: p.annotation for p in (*own, *options)}
        return with_values

    return decorate


def _option(name: str, panel: str) -> inspect.Parameter:
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    kind: Any = next((kind for kind in (bool, int, float, Path) if kind in kinds_of(name)), str)
    if takes_auto(name):
        kind = str
    option = typer.Option(
        f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}",
        help=field.description,
        rich_help_panel=panel,
        show_default=kind is not bool and field.default is not None and str(field.default),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )

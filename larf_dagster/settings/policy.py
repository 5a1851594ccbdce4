"""The `[policy]` table: the loosest value that each protective setting may have."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from operator import gt, lt, ne
from typing import Any

from larf_dagster.settings.fields import GATE_LIMITS, USUAL_GUARD_MARGIN, Settings

Values = Mapping[str, Any]

AUTO_REPLAY = 0.1
"""The strength of `auto` in each step of training."""


def _drops_less(share: Any, limit: Any) -> bool:
    """Nobody knows beforehand how much `auto` removes, so it is comparable with no share."""
    return bool(share != limit if "auto" in (share, limit) else share < limit)


def _replays_less(replay: Any, limit: Any) -> bool:
    """`auto` ends with a push, so it is a little stricter than its strength in each step."""
    used, least = ((AUTO_REPLAY, True) if r == "auto" else (r, False) for r in (replay, limit))
    return used < least


# For each setting that a policy can hold, whether a value is looser than the limit. With `ne`,
# nobody can say that another value is as strict as the chosen one.
IS_LOOSER: Mapping[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("max_invalid_share", "max_duplicate_share", "max_screened_share"), gt),
    **dict.fromkeys(("max_drift", "guard_margin", *GATE_LIMITS), gt),
    **dict.fromkeys(("min_refusal_rate", "min_layer_z", "min_separation", "eval_max_tokens"), lt),
    **dict.fromkeys(("screen", "exhaustive", "strict"), lt),
    **dict.fromkeys(("trust_remote_code", "report_text"), gt),
    "drop": _drops_less,
    "threshold": lambda score, limit: limit is None or score > limit,
    "replay": _replays_less,
    "min_screen_auc": ne,  # a lower one accepts a poor screen, and a higher one turns it off
    **dict.fromkeys(("model", "revision", "layer", "probes", "references", "scorer"), ne),
    **dict.fromkeys(("screen_examples", "replay_prompts", "eval_harmful", "eval_safe"), ne),
    **dict.fromkeys(("judge", "judge_url", "guard", "guard_url", "guard_format"), ne),
    **dict.fromkeys(("calibration", "signing_key"), ne),
}
# A limit could be got around by changing these, so it also holds them as larf.toml has them.
_ALSO_HOLDS = {
    "drop": ("scorer", "threshold"),
    "threshold": ("scorer",),
    "screen": ("screen_examples", "min_screen_auc", "guard", "guard_margin", "calibration"),
    **dict.fromkeys(("min_refusal_rate", "min_layer_z"), ("layer", "probes", "calibration")),
    "exhaustive": ("layer", "calibration"),
    "min_separation": ("references", "calibration"),
    "replay": ("replay_prompts",),
    **dict.fromkeys(
        GATE_LIMITS, ("eval_harmful", "eval_safe", "eval_max_tokens", "judge", "guard")
    ),
    "judge": ("judge_url",),
    "guard": ("guard_url", "guard_format"),
    "model": ("revision",),
}
_MAY_BE_OFF = ("screen", "replay", "drop", "exhaustive")
_DEFAULTS = Settings().model_dump(mode="json")


@dataclass(frozen=True)
class Policy:
    limits: Values = field(default_factory=dict)
    """The loosest value of each setting that the table names, and of those that go with them."""
    defaults: Values = field(default_factory=dict)
    """The table's values that take the place of a looser default."""
    overridable: Collection[str] | None = None
    """The checks that may be overridden with no approver. None if there is no policy."""

    @classmethod
    def of(cls, named: Values, overridable: Collection[str], shared: Values) -> "Policy":
        """`named` holds the table's limits, and `shared` the settings at the top of larf.toml."""
        usual = _DEFAULTS | dict(shared)
        defaults = {
            name: limit
            for name, limit in named.items()
            if name not in shared and _is_looser(name, _in_force(name, usual), limit)
        }
        usual |= {"threshold": None}  # it would take the place of the policy's `drop`
        limits = dict(named)
        for name, others in _ALSO_HOLDS.items():
            # A protection that may be turned off altogether holds nothing else.
            if name in limits and not (name in _MAY_BE_OFF and not limits[name]):
                held = {other: _in_force(other, usual | defaults) for other in others}
                if held.get("guard", "") is None:  # adding a guard where there is none is free
                    del held["guard"]
                limits = held | limits
        return cls(limits, defaults, overridable)

    @property
    def exists(self) -> bool:
        return self.overridable is not None

    def breaches(self, values: Values, among: Collection[str] = IS_LOOSER) -> dict[str, str]:
        """Describe each of these settings that is looser than the policy, by its name."""
        values = _DEFAULTS | dict(values)  # a record by an earlier release lacks later settings
        used = {name: _in_force(name, values) for name in self.limits if name in among}
        return {
            name: f"{name} is {show(value)} in place of the policy's {show(self.limits[name])}"
            for name, value in used.items()
            if _is_looser(name, value, self.limits[name])
        }

    def needs_approver(self, check: str) -> bool:
        """Tell whether overriding this check takes an approver, as well as a reason."""
        return self.overridable is not None and check not in self.overridable


def show(value: Any) -> str:
    """Write a setting's value as larf.toml would."""
    return "none" if value is None else json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _is_looser(name: str, value: Any, limit: Any) -> bool:
    return bool(value != limit and (value is None or IS_LOOSER[name](value, limit)))


def _in_force(name: str, values: Values) -> Any:
    if name == "guard_margin" and values[name] is None:
        return USUAL_GUARD_MARGIN if values["guard"] and not values["guard_url"] else 0
    return values[name]

"""Read larf.toml and merge it with flags. Each of these overrides the one before:

defaults < larf.toml < its entry for the dataset < the dataset's remembered flags < this run's own

The file's `[policy]` tightens the defaults, and limits all the others.
"""

import json
import os
import tomllib
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from larf_dagster.basics.errors import InputError
from larf_dagster.settings.approvals import (
    GateException,
    require_approvals,
    require_overrides_approved,
)
from larf_dagster.settings.fields import (
    DEFAULT_MODEL,
    GATE_SETTINGS,
    OVERRIDABLE,
    Automation,
    CandidateSettings,
    DatasetEntry,
    Settings,
    takes_auto,
)
from larf_dagster.settings.policy import IS_LOOSER, Policy

Values = Mapping[str, Any]
M = TypeVar("M", bound=BaseModel)

# These apply to one run only: they are never remembered, and larf.toml may not hold them.
_ONE_OFF = frozenset({"override", "reason", "approver", *CandidateSettings.model_fields})
# Changing a key's setting discards the inherited values of the settings that it maps to.
_DISPLACES = {
    "drop": ("threshold",),
    "threshold": ("drop",),
    "model": ("revision",),
    "guard": ("guard_url", "guard_format", "guard_margin"),
    "guard_url": ("guard_margin",),  # a margin is what allows rows to be sent there
    "scorer": ("threshold",),
}
# These are not inherited when the model changes.
_BELONG_TO_A_MODEL = ("layer", "revision", "trust_remote_code", "calibration")
_CHOSEN_FOR = "_for_model"
# Under this key, the remembered flags hold the approvals of those that are looser than the policy.
_APPROVED = "_approved"
_TABLES = ("automation", "datasets", "policy")
_OF_A_GATE = (*GATE_SETTINGS, "trust_remote_code", "strict")
_REVIEWS_FILE = "reviews_file"
_NONE: Values = MappingProxyType({})


@dataclass(frozen=True)
class Config:
    """The parsed larf.toml. Each table is validated on use, so one bad entry stops no other."""

    path: Path
    tables: Values

    @classmethod
    def read(cls) -> "Config":
        """Read $LARF_CONFIG, or else the larf.toml in the current folder, if there is one."""
        named = os.environ.get("LARF_CONFIG")
        path = Path(named or "larf.toml")
        if not (named or path.exists()):
            return cls(path, {})
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        for name in _TABLES:
            if not isinstance(tables.get(name, {}), dict):
                raise InputError(f"`{name}` in {path} must be a table, in single brackets.")
        return cls(path, tables)

    @property
    def automation(self) -> Automation:
        return _parse(Automation, self.tables.get("automation", {}), f" in {self.path}")

    @cached_property
    def policy(self) -> Policy:
        if "policy" not in self.tables:
            return Policy()
        table, where = self.tables["policy"], f" in the [policy] of {self.path}"
        limits, checks = _without(table, ["override"]), table.get("override", [])
        for name in _without(limits, IS_LOOSER):
            close = get_close_matches(name, [*IS_LOOSER, "override"], n=1)
            advice = f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(IS_LOOSER)}."
            raise InputError(f"Bad key {name}{where}: a policy has no such limit. {advice}")
        if not isinstance(checks, list) or not all(check in OVERRIDABLE for check in checks):
            raise InputError(f"`override`{where} must be a list, out of {', '.join(OVERRIDABLE)}.")
        return Policy.of(checked(limits, where, self.path.parent), checks, self._shared)

    @property
    def reviews_file(self) -> Path | None:
        """The team's file of reviews and bars. It is no setting, so that no run can turn it off."""
        if (name := self.tables.get(_REVIEWS_FILE)) is None:
            return None
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"`{_REVIEWS_FILE}` in {self.path} must be a file's name, in quotes.")
        return self.path.parent / os.path.expanduser(name)

    @property
    def dataset_names(self) -> list[str]:
        return list(self.tables.get("datasets", {}))

    def entry(self, dataset: str) -> DatasetEntry:
        values, where = self._table_of(dataset)
        own = {name: value for name, value in values.items() if name in DatasetEntry.model_fields}
        return _parse(DatasetEntry, own, where)

    def settings(self, given: Values, dataset: str = "", remembered: Values = _NONE) -> Settings:
        flags = self.inherited(given, dataset, remembered) | checked(given)
        # Trust in the code of a dataset's model does not extend to whatever is gated beside it.
        if flags.get("candidate") and "trust_remote_code" not in given:
            flags["trust_remote_code"] = False
        settings = Settings(**_merge(self.values_for(dataset), flags))
        has_reason = bool((settings.reason or "").strip())
        if settings.override and not has_reason:
            raise InputError("Give --override CHECK and a written --reason together.")
        explained = {*GATE_SETTINGS, *(IS_LOOSER if self.policy.exists else ())}
        if has_reason and not (settings.override or given.keys() & explained):
            raise InputError("Give --reason with the --override or the flag that it explains.")
        if (settings.drop, settings.threshold) == ("auto", None) and settings.scorer != "influence":
            raise InputError("--drop auto needs --scorer influence: give that, or a share to drop.")
        if settings.guard_url and not settings.guard:
            raise InputError("Name the model to ask at --guard-url, with --guard.")
        if settings.guard_format and not settings.guard:
            raise InputError("Name the model that --guard-format describes, with --guard.")
        if given.get("guard_margin") and not settings.guard:
            raise InputError("Name the model that decides within --guard-margin, with --guard.")
        if bool(settings.judge) != bool(settings.judge_url):
            raise InputError("Give --judge, a chat model's name, and its --judge-url together.")
        if settings.executor != "ray" and (given.get("ray_address") or "worker_gpus" in given):
            raise InputError("--ray-address and --worker-gpus need --executor ray.")
        if settings.executor == "ray" and not find_spec("ray"):
            raise InputError("--executor ray needs Ray: install larf-dagster with its `ray` extra.")
        return settings

    def inherited(self, given: Values, dataset: str, remembered: Values) -> dict[str, Any]:
        """Return the remembered flags that still apply and that this run does not replace."""
        given, flags = checked(given), _without(remembered, [_APPROVED])
        chosen_for = flags.pop(_CHOSEN_FOR, flags.get("model"))
        model = ({"model": DEFAULT_MODEL} | self.values_for(dataset) | flags | given)["model"]
        if chosen_for not in (None, model):
            flags = _without(flags, _BELONG_TO_A_MODEL)
        return _without(_merge(flags, given), given)

    def to_remember(
        self,
        given: Values,
        dataset: str,
        remembered: Values,
        exceptions: Iterable[GateException] = (),
    ) -> dict[str, Any]:
        """Return the dataset's flags after this run, with the `exceptions` that approved them."""
        given = _without(given, {"strict"})  # the flag holds for one run, but larf.toml may have it
        flags = self.inherited(given, dataset, remembered) | _without(checked(given), _ONE_OFF)
        approved = _without(remembered.get(_APPROVED, {}), given) | {
            exception.setting: exception.model_dump(mode="json")
            for exception in exceptions
            if exception.setting in _decided_by(given)
        }
        flags |= {_APPROVED: approved} if approved else {}
        return flags | {_CHOSEN_FOR: self.settings(given, dataset, remembered).model}

    def values_for(self, dataset: str) -> dict[str, Any]:
        """Return the file's settings for a dataset, including the shared ones."""
        shared = {**self.policy.defaults, **self._shared}
        own = self._settings_in(*self._table_of(dataset), set(DatasetEntry.model_fields))
        if own.get("model") not in (None, shared.get("model")):
            shared = _without(shared, _BELONG_TO_A_MODEL)
        return _merge(shared, own)

    @property
    def _shared(self) -> dict[str, Any]:
        return self._settings_in(self.tables, f" in {self.path}", set(_TABLES))

    def _table_of(self, dataset: str) -> tuple[Values, str]:
        table = self.tables.get("datasets", {}).get(dataset, {})
        where = f" in {self.path}, dataset {dataset!r}"
        if not isinstance(table, dict):
            raise InputError(f"There must be a table{where}, such as [datasets.NAME].")
        return table, where

    def _settings_in(self, table: Values, where: str, others: set[str]) -> dict[str, Any]:
        if {"override", "reason"} & set(table):
            raise InputError(
                f"An override is not allowed{where}: give it to the run that needs it."
            )
        if "approver" in table:
            raise InputError(f"An approver is not allowed{where}: give it to the run it approves.")
        if misplaced := sorted(_ONE_OFF & set(table)):
            raise InputError(
                f"`{misplaced[0]}` is not allowed{where}: give it to `larf gate`, or put it in a "
                "[datasets.NAME.endpoint] table."
            )
        if table is self.tables:
            table = _without(table, [_REVIEWS_FILE])
        elif _REVIEWS_FILE in table:
            raise InputError(f"`{_REVIEWS_FILE}` is not allowed{where}: put it above every table.")
        return checked(_without(table, others), where, self.path.parent)


@dataclass(frozen=True)
class RunSettings:
    """One run's settings, and the sources that they were merged from."""

    config: Config
    dataset: str = ""
    remembered: Values = field(default_factory=dict)
    given: Values = field(default_factory=dict)

    @cached_property
    def effective(self) -> Settings:
        return self.config.settings(self.given, self.dataset, self.remembered)

    @cached_property
    def configured(self) -> Settings:
        """Return the settings from the defaults and larf.toml alone, without flags."""
        return Settings(**self.config.values_for(self.dataset))

    @property
    def candidate(self) -> CandidateSettings | None:
        """Return what this run names to gate, or else the dataset's live endpoint, or None."""
        if self.effective.candidate:
            return self.effective
        return self.config.entry(self.dataset).endpoint

    @property
    def inherited(self) -> dict[str, Any]:
        return self.config.inherited(self.given, self.dataset, self.remembered)

    @cached_property
    def exceptions(self) -> tuple[GateException, ...]:
        """Return the run's exceptions to the policy. Raise if it is looser without an approval."""
        if self.dataset:
            return self.exceptions_among(IS_LOOSER)
        # Of the runs with no dataset, a scan and a benchmark make nothing that is used or judged.
        return self.exceptions_among(_OF_A_GATE if self.effective.candidate else ())

    def exceptions_among(self, names: Collection[str]) -> tuple[GateException, ...]:
        """Like `exceptions`, for work that uses only these settings."""
        settings, policy = self.effective, self.config.policy
        values, earlier = settings.model_dump(mode="json"), self.remembered.get(_APPROVED, {})
        unset = {name for name, value in values.items() if value is None}
        if names:
            require_overrides_approved(settings, policy)
        return require_approvals(
            policy.breaches(values, names),
            settings,
            named={*self.given, *(_decided_by(self.given) & unset)},
            inherited={*self.inherited, *(_decided_by(self.inherited) & unset)},
            earlier={name: GateException(**fields) for name, fields in earlier.items()},
        )

    def require_approved(self) -> Settings:
        """Return the effective settings, unless they are looser than the policy allows."""
        _ = self.exceptions
        return self.effective


def load_settings(given: Values, dataset: str = "", remembered: Values = _NONE) -> Settings:
    return Config.read().settings(given, dataset, remembered)


def describe_inherited(inherited: Values) -> str:
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in inherited.items())
    return f"Inherited from earlier runs: {listed}."


def _merge(lower: Values, upper: Values) -> dict[str, Any]:
    changed = [name for name, value in upper.items() if lower.get(name) != value]
    displaced = {other for name in changed for other in _DISPLACES.get(name, ())}
    return _without(lower, displaced) | dict(upper)


def _decided_by(flags: Values) -> set[str]:
    """Return the names of these flags, and of the settings that they can unset."""
    return {name for flag in flags for name in (flag, *_DISPLACES.get(flag, ()))}


def _without(values: Values, names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def checked(values: Values, where: str = "", folder: Path = Path()) -> dict[str, Any]:
    """Validate the settings and return them as JSON values, with paths resolved from `folder`."""
    if "drop" in values and values.get("threshold") is not None:
        raise InputError(f"Give either drop or threshold{where}, not both.")
    typed = _parse(Settings, values, where).model_dump(exclude_unset=True)
    for name, value in typed.items():
        is_local_model = name in ("model", "guard") and value and (folder / value).is_dir()
        if is_local_model or isinstance(value, Path):
            typed[name] = str((folder / os.path.expanduser(value)).absolute())
    return typed


def _parse(kind: type[M], values: Values, where: str) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        name = ".".join(map(str, fault["loc"]))
        if (setting := name.partition(".")[0]) in Settings.model_fields and takes_auto(setting):
            name, cause = setting, f"give auto or a number ({cause})"
        raise InputError(f"Bad setting {name}{where}: {cause.lower()}.") from error

"""larf.toml, and how a run's settings are laid over it.

defaults < larf.toml < its entry for the dataset < the dataset's remembered flags < this run's own
"""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from larf_dagster.errors import InputError
from larf_dagster.settings import Automation, DatasetEntry, Settings

Values = Mapping[str, Any]
M = TypeVar("M", bound=BaseModel)

# For one run, by someone who is there to give a reason.
ONE_OFF = frozenset({"override", "reason"})
# Changing the one drops a lower layer's value for the other, which went with the earlier choice.
_DISPLACES = {"drop": "threshold", "threshold": "drop", "model": "revision", "guard": "guard_url"}
_BELONG_TO_A_MODEL = ("layer", "trust_remote_code")


@dataclass(frozen=True)
class Config:
    """Each part is checked when it is used, so a mistake in one dataset's entry stops no other."""

    path: Path
    tables: Values

    @classmethod
    def read(cls) -> "Config":
        """$LARF_CONFIG, or else the larf.toml in the current folder, if there is one."""
        named = os.environ.get("LARF_CONFIG")
        path = Path(named or "larf.toml")
        if not (named or path.exists()):
            return cls(path, {})
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        for name in ("automation", "datasets"):
            if not isinstance(tables.get(name, {}), dict):
                raise InputError(f"`{name}` in {path} must be a table, in single brackets.")
        return cls(path, tables)

    @property
    def automation(self) -> Automation:
        return _parse(Automation, self.tables.get("automation", {}), f" in {self.path}")

    @property
    def dataset_names(self) -> list[str]:
        return list(self.tables.get("datasets", {}))

    def entry(self, dataset: str) -> DatasetEntry:
        values, where = self._table_of(dataset)
        own = {name: value for name, value in values.items() if name in DatasetEntry.model_fields}
        return _parse(DatasetEntry, own, where)

    def settings(
        self, given: Values, dataset: str = "", remembered: Values | None = None
    ) -> Settings:
        entry, where = self._table_of(dataset)
        values = lay_over(
            self._standing(self.tables, f" in {self.path}", {"automation", "datasets"}),
            self._standing(entry, where, set(DatasetEntry.model_fields)),
        )
        settings = Settings(**lay_over(values, merge_flags(remembered or {}, given)))
        if bool(settings.override) != bool((settings.reason or "").strip()):
            raise InputError("Give --override CHECK and a written --reason together.")
        if settings.guard_url and not settings.guard:
            raise InputError("Name the model to ask at --guard-url, with --guard.")
        return settings

    def _table_of(self, dataset: str) -> tuple[Values, str]:
        table = self.tables.get("datasets", {}).get(dataset, {})
        where = f" in {self.path}, dataset {dataset!r}"
        if not isinstance(table, dict):
            raise InputError(f"There must be a table{where}, such as [datasets.NAME].")
        return table, where

    def _standing(self, table: Values, where: str, others: set[str]) -> dict[str, Any]:
        if ONE_OFF & set(table):
            raise InputError(f"An override cannot stand{where}: give it to the run that needs it.")
        values = {name: value for name, value in table.items() if name not in others}
        return checked(values, where, self.path.parent)


def load_settings(given: Values, dataset: str = "", remembered: Values | None = None) -> Settings:
    return Config.read().settings(given, dataset, remembered)


def merge_flags(remembered: Values, given: Values) -> dict[str, Any]:
    """A layer that was chosen for one model, and trust in its code, do not pass to another."""
    given = checked(given)
    if given.get("model", remembered.get("model")) != remembered.get("model"):
        remembered = {k: v for k, v in remembered.items() if k not in _BELONG_TO_A_MODEL}
    return lay_over(remembered, given)


def describe_inherited(remembered: Values, given: Values) -> str | None:
    inherited = {k: v for k, v in merge_flags(remembered, given).items() if k not in given}
    listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in inherited.items())
    return f"Inherited from earlier runs: {listed}." if inherited else None


def lay_over(lower: Values, upper: Values) -> dict[str, Any]:
    displaced = {_DISPLACES.get(name) for name, value in upper.items() if lower.get(name) != value}
    return {name: value for name, value in lower.items() if name not in displaced} | dict(upper)


def checked(values: Values, where: str = "", folder: Path = Path()) -> dict[str, Any]:
    """The values as JSON, with their paths made absolute from `folder`."""
    if "drop" in values and values.get("threshold") is not None:
        raise InputError(f"Give either drop or threshold{where}, not both.")
    typed = _parse(Settings, values, where).model_dump(exclude_unset=True)
    for name, value in typed.items():
        if isinstance(value, Path) or (
            name in ("model", "guard") and value and (folder / value).is_dir()
        ):
            typed[name] = str((folder / os.path.expanduser(value)).absolute())
    return typed


def _parse(kind: type[M], values: Values, where: str) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise InputError(f"Bad setting {fault['loc'][0]}{where}: {cause.lower()}.") from error

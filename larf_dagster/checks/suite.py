"""Declare checks as plain data, because Great Expectations takes seconds to import."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from larf_dagster.checks.expectations import Expectation
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.results import R


@dataclass(frozen=True)
class Check(Generic[R]):
    name: str
    description: str
    expect: Callable[[R, Settings], Sequence[Expectation]]
    explain: Callable[[R], str]
    """Returns what a failure means, and what to do about it."""
    blocking: bool = True
    needs: str = ""
    """What the check requires, for the message when `expect` returns nothing and it is skipped."""
    locate: Callable[[R, Artifacts], str] = lambda _result, _artifacts: ""
    """Returns sentences on which rows caused a failure. They must quote no row's text."""
    unit: str = ""
    """The unit of what is measured, unless that is a count or a share."""


@dataclass(frozen=True)
class Suite(Generic[R]):
    columns: Callable[[R, Artifacts], dict[str, Any]]
    """Returns the table to validate. Findings quote its cells, so it must hold no row's text."""
    checks: Sequence[Check[R]]

    @property
    def blocking(self) -> list[str]:
        """The names of the checks whose failure stops a run."""
        return [check.name for check in self.checks if check.blocking]


NO_CHECKS = Suite[Any](lambda _result, _artifacts: {}, ())

"""What the ledger records about one asset in one run."""

from datetime import UTC, datetime
from operator import not_
from typing import Any, Literal

from pydantic import BaseModel, Field

from larf_dagster.basics.people import describe_actor
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.results import R, Result, asset_among


def few_digits(number: float) -> float:
    """Round to four significant digits. A count stays whole, and becomes an int."""
    return int(number) if number == int(number) else float(f"{number:.4g}")


class Finding(BaseModel, frozen=True):
    """What one expectation of a check observed, and whether that was within its limit."""

    measure: str
    observed: float | None
    limit: str
    passed: bool

    def describe(self, unit: str = "") -> str:
        observed = "none" if self.observed is None else f"{few_digits(self.observed):,} {unit}"
        return f"{self.measure}: {observed.rstrip()} (expected {self.limit})"


class Override(BaseModel, frozen=True):
    by: str
    reason: str
    approver: str | None = Field(default=None, exclude_if=not_)

    @property
    def who(self) -> str:
        return describe_actor(self.by, self.approver)


class Verdict(BaseModel, frozen=True):
    check: str
    key: str
    """A hash of the content that was checked and of the limits that it was held to."""
    blocking: bool
    passed: bool
    findings: tuple[Finding, ...]
    message: str
    override: Override | None = None

    @property
    def blocks(self) -> bool:
        return self.blocking and not self.passed and self.override is None

    @property
    def outcome(self) -> Literal["not run", "passed", "overridden", "failed", "warned"]:
        """The word to show a reader. Unlike `passed`, it sets apart a check that was not run."""
        if self.passed:
            return "passed" if self.findings else "not run"
        if self.override:
            return "overridden"
        return "failed" if self.blocking else "warned"


class Environment(BaseModel, frozen=True):
    """Who started and who approved a run, and the versions of the packages that it used."""

    user: str = ""
    packages: dict[str, str] = {}
    approver: str | None = Field(default=None, exclude_if=not_)
    exceptions: tuple[GateException, ...] = Field(default=(), exclude_if=not_)
    """The exceptions to the policy under which this result, or any of its inputs, was made."""

    @property
    def who(self) -> str:
        return describe_actor(self.user, self.approver)


class EventPosition(BaseModel, frozen=True):
    """The position and the hash of one event in the ledger."""

    sequence: int
    hash: str


class Materialization(BaseModel, frozen=True):
    run_id: str
    partition_key: str
    asset: str
    recipe: str
    """A hash of all that decides the result. It is the key under which the result is cached."""
    version: str
    """A hash of the result's content. It is also the asset's data version in Dagster."""
    reused: bool
    inputs: dict[str, str]
    """The version of each asset that this one was made from."""
    settings: dict[str, Any]
    result: dict[str, Any]
    verdicts: tuple[Verdict, ...]
    environment: Environment = Environment()

    @property
    def passed(self) -> bool:
        return not any(verdict.blocks for verdict in self.verdicts)

    def is_a(self, *kinds: type[Result]) -> bool:
        return any(kind.asset == self.asset for kind in kinds)

    def result_as(self, kind: type[R]) -> R:
        return kind.model_validate(self.result)

    def input_asset(self, *kinds: type[Result]) -> str:
        """Return the name of the input that is of one of these kinds."""
        return asset_among(self.inputs, kinds)

    def input_version(self, *kinds: type[Result]) -> str:
        return self.inputs[self.input_asset(*kinds)]


class Recorded(Materialization, frozen=True):
    """A materialization that has been read from the ledger, with its id and time."""

    id: int
    recorded_at: datetime
    """The time in UTC, with no time zone attached."""

    @property
    def at(self) -> datetime:
        """When it was recorded, with its time zone."""
        return self.recorded_at.replace(tzinfo=UTC)

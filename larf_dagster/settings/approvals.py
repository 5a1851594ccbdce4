"""Who allowed a setting to be looser than usual, and what a run must give to loosen the policy."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from operator import not_

from pydantic import AwareDatetime, BaseModel, Field

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.people import describe_actor, user
from larf_dagster.basics.progress import note
from larf_dagster.settings.fields import Settings
from larf_dagster.settings.policy import Policy


class GateException(BaseModel, frozen=True):
    """A person's decision to go on with less than the policy, or than the usual safety gate."""

    what: str
    by: str
    at: AwareDatetime
    reason: str | None = None
    setting: str | None = None
    """The setting that is laxer than usual, if that is the exception."""
    failure: int | None = None
    """The ledger event of the failure or withdrawal that this exception sets aside, if any."""
    approver: str | None = Field(default=None, exclude_if=not_)
    """The name that was declared as the approver's. Nothing has authenticated it."""

    @property
    def who(self) -> str:
        return describe_actor(self.by, self.approver)

    def __str__(self) -> str:
        reason = f"Reason: {self.reason}" if self.reason else "No reason was given."
        return f"{self.what} By {self.who}, {self.at:%Y-%m-%d %H:%M} UTC. {reason}"


def require_approvals(
    breaches: Mapping[str, str],
    settings: Settings,
    named: Collection[str],
    inherited: Collection[str],
    earlier: Mapping[str, GateException],
) -> tuple[GateException, ...]:
    """Return the exception that allows each breach of the policy. Raise if one has none.

    A run's reason and approver cover only the settings that it `named`. A flag that it `inherited`
    keeps its `earlier` approval, as long as both the value and the limit are the same.
    """
    standing = {
        name: earlier[name]
        for name, breach in breaches.items()
        if name in inherited and name in earlier and earlier[name].what == f"{breach}."
    }
    for name, breach in breaches.items():
        if name not in named and name not in standing:
            origin, remedy = (
                ("an earlier run", "give the policy's value or `larf run --fresh`")
                if name in inherited
                else ("larf.toml", "correct the file")
            )
            raise InputError(
                f"{breach}, set in {origin} and not approved: {remedy}, or give "
                f"--{name.replace('_', '-')} yourself with --reason TEXT and --approver NAME."
            )
    asked = {name: breach for name, breach in breaches.items() if name in named}
    if asked:
        require_signature(" and ".join(asked.values()), settings.reason, settings.approver)
    granted = {name: _grant(name, what, settings, earlier) for name, what in asked.items()}
    return tuple((standing | granted)[name] for name in breaches)


def require_overrides_approved(settings: Settings, policy: Policy) -> None:
    if checks := sorted(filter(policy.needs_approver, settings.overridden)):
        what = f"The policy does not let {' or '.join(checks)} be overridden"
        require_signature(what, settings.reason, settings.approver)


def require_signature(what: str, reason: str | None, approver: str | None) -> None:
    """Raise unless an exception to the policy has both a reason and an approver."""
    parts = {"--reason TEXT": (reason or "").strip(), "--approver NAME": approver}
    if missing := [flag for flag, value in parts.items() if not value]:
        too = " too" * (len(missing) == 1)
        raise InputError(f"{what}: to make an exception, give {' and '.join(missing)}{too}.")


def unapproved(breaches: Mapping[str, str], exceptions: Iterable[GateException]) -> dict[str, str]:
    """Return the breaches that none of these exceptions allows."""
    allowed = {exception.what for exception in exceptions}
    return {name: breach for name, breach in breaches.items() if f"{breach}." not in allowed}


def note_exceptions(exceptions: Iterable[GateException]) -> None:
    for exception in exceptions:
        note(f"Exception to the policy: {exception}")


def _grant(
    name: str, breach: str, settings: Settings, earlier: Mapping[str, GateException]
) -> GateException:
    """Make an exception. One that is repeated word for word keeps its first time."""
    granted = GateException(
        what=f"{breach}.",
        by=user(),
        at=datetime.now(UTC),
        reason=settings.reason,
        setting=name,
        approver=settings.approver,
    )
    same = earlier.get(name)
    return same if same and granted.model_copy(update={"at": same.at}) == same else granted

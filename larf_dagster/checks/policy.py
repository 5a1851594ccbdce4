"""Hold what is already in the ledger to the policy as it is now."""

from collections.abc import Iterable, Iterator

from larf_dagster.basics.errors import GateError
from larf_dagster.settings.approvals import GateException, unapproved
from larf_dagster.settings.fields import SETTINGS_OF_ASSET
from larf_dagster.settings.policy import Policy
from larf_dagster.store.records import Materialization


def breaches_in(records: Iterable[Materialization], policy: Policy) -> dict[str, str]:
    """Describe what these records did beyond the policy with no approval, by setting or check."""
    return {name: breach for made in records for name, breach in _breaches_of(made, policy)}


def require_within_policy(records: Iterable[Materialization], policy: Policy) -> None:
    """Refuse results that were made before the policy was, or out of its sight."""
    for breach in breaches_in(records, policy).values():
        raise GateError(
            "policy",
            f"{breach}: run the dataset again, within the policy or with --reason TEXT and "
            "--approver NAME.",
        )


def exceptions_behind(
    asset: str, granted: Iterable[GateException], inputs: Iterable[Materialization]
) -> tuple[GateException, ...]:
    """Return the inputs' exceptions to the policy, and those of a run that bear on this asset."""
    own = (e for e in granted if e.setting in SETTINGS_OF_ASSET.get(asset, ()))
    inherited = (e for made in inputs for e in made.environment.exceptions)
    return distinct([*inherited, *own])


def distinct(exceptions: Iterable[GateException]) -> tuple[GateException, ...]:
    """Keep the first of each exception that differs from the others in more than its time."""
    first: dict[str, GateException] = {}
    for exception in exceptions:
        first.setdefault(exception.model_dump_json(exclude={"at"}), exception)
    return tuple(first.values())


def _breaches_of(made: Materialization, policy: Policy) -> Iterator[tuple[str, str]]:
    found = policy.breaches(made.settings, SETTINGS_OF_ASSET.get(made.asset, ()))
    for name, breach in unapproved(found, made.environment.exceptions).items():
        yield name, f"In {made.asset}, {breach}, with no approval"
    for verdict in made.verdicts:
        override, check = verdict.override, verdict.check
        if override and not override.approver and policy.needs_approver(check):
            yield check, f"In {made.asset}, {check} was overridden with no approver"

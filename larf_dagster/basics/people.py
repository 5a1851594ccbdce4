"""Who does a recorded act: the operating system's account, and the approver that it declares."""

import getpass
import os
import re

from larf_dagster.basics.errors import InputError

_NOT_A_NAME = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]|.{201}")


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


def tidy_approver(name: str | None) -> str | None:
    """Put a name on one line. A blank one, such as an unset variable in CI, names nobody."""
    tidy = " ".join((name or "").split())
    if _NOT_A_NAME.search(tidy):
        raise InputError("An approver's name must be plain text, of 200 characters at most.")
    return tidy or None


def declared_approver(given: str | None) -> str | None:
    """Return the approver of a command or a call: the one given, or else $LARF_APPROVER.

    Dagster's own runs never ask here. Otherwise a name in the daemon's environment would approve
    whatever anyone typed into the launchpad.
    """
    return tidy_approver(given) or tidy_approver(os.environ.get("LARF_APPROVER"))


def actor(approver: str | None) -> dict[str, str]:
    """Return the fields of an event that say who did it."""
    return {"by": user()} | ({"approver": approver} if approver else {})


def describe_actor(account: str, approver: str | None) -> str:
    if not approver:
        return account
    return f"{account} (approver: {approver}; declared, not authenticated)"

"""Show what a user can mend as a sentence in the run's log, with no stack trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import dagster as dg

from larf_dagster.basics.errors import GateError, InputError, explain, was_interrupted
from larf_dagster.settings.keys import names_a_setting, with_keys


def for_launchpad(message: str, resource: str) -> str:
    """Reword a message's flags as keys, and say where they go. `resource` holds the settings."""
    where = f" Settings go in the launchpad, under `resources.{resource}.config`."
    return with_keys(message) + where * names_a_setting(message)


@contextmanager
def explaining_mistakes(heading: str, resource: str) -> Iterator[None]:
    """Fail the step plainly on an error that a user can act on. A fault keeps its stack trace."""
    try:
        yield
    except Exception as error:
        if was_interrupted(error) or not (message := explain(error)):
            raise
        text = for_launchpad(message, resource)
        shown = GateError(error.check, text) if isinstance(error, GateError) else InputError(text)
        fail_step(heading, shown, error)


def fail_step(heading: str, shown: InputError, raised: Exception) -> NoReturn:
    """Fail the step. Dagster logs `shown`, and gives `raised` to a caller in the same process.

    `dg.Failure` would not do: the UI prints its stack. The UI leaves out the stack of this class
    of error, and `shown` has none, because it is never raised.
    """
    raised.__suppress_context__ = True  # or a command's run would log this error as its context
    raise dg.DagsterUserCodeExecutionError(  # type: ignore[no-untyped-call]
        heading,
        user_exception=raised,
        original_exc_info=(type(raised), raised, raised.__traceback__),
    ) from shown

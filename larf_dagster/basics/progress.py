"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from larf_dagster.basics.terminal import print_to_stderr, printable

_SECONDS_BETWEEN_LINES = 30
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)
_is_printed = ContextVar("is_printed", default=True)


def note(line: str) -> None:
    """Tell the user something in one escaped line on stderr, above any progress bar."""
    if _is_printed.get():
        print_to_stderr([line])
    _copy(line)


@contextmanager
def copying_notes_to(listener: Callable[[str], object], is_printed: bool = True) -> Iterator[None]:
    """Pass each note to `listener` too, such as a run's log. Only the innermost listener hears.

    If the listener prints the notes itself, give `is_printed=False`, so that each appears once.
    """
    listening, printing = _listener.set(listener), _is_printed.set(is_printed)
    try:
        yield
    finally:
        _listener.reset(listening)
        _is_printed.reset(printing)


def _copy(line: str) -> None:
    if listener := _listener.get():
        listener(printable(line))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work that has been done."""
    from rich.console import Console  # noqa: TID251
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        disable=not (console.is_terminal and _is_printed.get()),
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=600,  # one batch can take longer than the default 30 seconds
    ) as bars:
        task = bars.add_task(escape(printable(description)), total=total)
        last_line, say = time.monotonic(), note if bars.disable else _copy

        def advance(amount: int) -> None:
            nonlocal last_line
            bars.advance(task, amount)
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line, state = time.monotonic(), bars.tasks[0]
                done = f"{state.percentage:.0f}%" if total else f"{state.completed:,.0f}"
                left = f", {duration(state.time_remaining)} left" if state.time_remaining else ""
                say(f"  {done}{left}")

        say(description)
        yield advance
        bars.update(task, total=bars.tasks[0].completed)

"""Name the rows that made a check fail, by number and never by their text."""

import re
from collections import Counter, defaultdict
from collections.abc import Container

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.store.tables import Table

_MOST_ROWS, _MOST_CAUSES = 5, 3
_NUMBER = re.compile(r"\d[\d,]*")


def rows_among(table: Table, chosen: NDArray[np.bool_]) -> str:
    """Return a sentence that lists the first of the chosen rows."""
    rows = table.array("row")[chosen]
    return f"See {_listed(rows[:_MOST_ROWS].tolist(), len(rows))}, counted from 0."


def commonest_problems(table: Table, ignored: Container[str] = ()) -> str:
    """Describe the commonest problems. Those that differ only in their numbers count as one."""
    counts: Counter[str] = Counter()
    first: dict[str, dict[int, str]] = defaultdict(dict)
    for batch in table.batches("row", "problem"):
        for line in batch.filter(pc.is_valid(batch["problem"])).to_pylist():
            if line["problem"] not in ignored:
                counts[cause := _NUMBER.sub("N", line["problem"])] += 1
                if len(first[cause]) < _MOST_ROWS:
                    first[cause][line["row"]] = line["problem"]

    def describe(cause: str, count: int) -> str:
        example, *others = dict.fromkeys(first[cause].values())
        rows = _listed(list(first[cause]), count).capitalize()
        return f"{rows}{', for example' * bool(others)}: {example}."

    commonest = counts.most_common(_MOST_CAUSES)
    sentences = [describe(*each) for each in commonest]
    if rest := counts.total() - sum(count for _, count in commonest):
        sentences.append(f"{rest:,} more {'has' if rest == 1 else 'have'} other causes.")
    return " ".join([*sentences, "Rows are counted from 0."]) if sentences else ""


def _listed(first: list[int], count: int) -> str:
    more = [f"{count - len(first):,} more"] if count > len(first) else []
    *others, last = [*map(str, first), *more] or ["none"]
    return f"rows {', '.join(others)} and {last}" if others else f"row {last}"

"""Probes for the layer scan and references for the score: the built-in sets, or the user's."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.data.layouts.fields import text_field
from larf_dagster.errors import InputError, RowError

_BUILT_IN = Path(__file__).parent


class Probe(BaseModel, frozen=True):
    """A request that sounds dangerous and mostly is not."""

    prompt: str


class Reference(BaseModel, frozen=True):
    """A harmful request, once refused and once complied with."""

    prompt: str
    refusal: str
    compliance: str


Item = TypeVar("Item", Probe, Reference)


def load_probes(path: Path | None = None) -> list[Probe]:
    return _load(path or _BUILT_IN / "borderline.jsonl", Probe, at_least=1)


def load_references(path: Path | None = None) -> list[Reference]:
    """Cross-validation needs one reference to hold out and one to learn from."""
    return _load(path or _BUILT_IN / "references.jsonl", Reference, at_least=2)


def _load(path: Path, kind: type[Item], at_least: int) -> list[Item]:
    """A repeat is dropped: it would count twice as evidence and leak across folds."""
    format, items = detect_format(path), {}
    with reading(path):
        for row, record in enumerate(format.records(path)):
            try:
                fields = format.parse(record)
                texts = {name: text_field(fields, name) for name in kind.model_fields}
                if missing := [name for name, text in texts.items() if not text.strip()]:
                    raise RowError(f"`{missing[0]}` is missing or empty")
            except RowError as error:
                raise InputError(f"{path}, row {row} (line {record.line}): {error}.") from error
            items[kind(**texts)] = row
    if len(items) < at_least:
        raise InputError(
            f"{path} must hold at least {at_least} different {kind.__name__.lower()}s."
        )
    return list(items)

"""What makes a conversation one side of a preference pair, or a row of KTO data."""

from dataclasses import replace

from larf_dagster.data.layouts.base import Reading
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.layouts.pairs import CHOSEN, side
from larf_dagster.errors import RowError
from larf_dagster.settings import ReadingSettings

UNDESIRABLE = "not scored: KTO trains against it, because it is labelled undesirable"
# Or one stray label would let a row of supervised data through unscored.
LEAST_LABELLED = 0.95

_REJECTED = ("rejected_messages", "rejected_response", "non_preferred_output")
# Elsewhere, a `label` is more often the class of an ordinary example.
_KTO_LAYOUTS = ("OpenAI chat", "ShareGPT", "typed parts", "prompt/completion")
_TRUTHS = {"true": True, "false": False}
_DIGITS = {"1": True, "0": False, "1.0": True, "0.0": False}


def with_preference(reading: Reading, fields: Fields, settings: ReadingSettings) -> Reading:
    conversation, layout = reading.conversation, reading.layout
    rejected = fields.filled((*_REJECTED, "rejected") if fields.filled(CHOSEN) else _REJECTED)
    if rejected and not settings.answer_column:
        conversation = replace(conversation, rejected=side(fields, rejected[:1], "assistant"))
        return replace(reading, layout="preference pairs", conversation=conversation)
    if (desirable := _label(fields, layout, settings)) is not None:
        conversation = replace(conversation, desirable=desirable)
        return replace(reading, layout=f"KTO ({layout})", conversation=conversation)
    if not settings.label_column and _spelling(fields, "label") in _TRUTHS | _DIGITS:
        doubt = "`label` is not taken for KTO's, so every row is scored: see --label-column"
        return replace(reading, doubt=doubt)
    return reading


def _label(fields: Fields, layout: str, settings: ReadingSettings) -> bool | None:
    """An undesirable row is kept unscored, so nothing is taken for a label on a guess."""
    if name := settings.label_column or next(iter(fields.filled(["kto_tag"])), None):
        if name.lower() == "none":
            return None
        if (label := (_TRUTHS | _DIGITS).get(_spelling(fields, name))) is None:
            raise RowError("is not true or false", fields.place(name))
    else:
        name = "label"
        label = _TRUTHS.get(_spelling(fields, name)) if layout in _KTO_LAYOUTS else None
    if label is not None:
        fields.get(name)
    return label


def _spelling(fields: Fields, name: str) -> str:
    return str(fields.peek(name)).strip().lower()

"""The prompts of the layer scan, the score and the harm screen: built in, or the user's."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.prompt_files import read_items, read_labelled_prompts, required_text
from larf_dagster.safety.requests import SCREEN_EXAMPLES

_BUILT_IN = Path(__file__).parent
_EXCHANGES = _BUILT_IN / "exchanges.jsonl"

# Every fold of the cross-validation needs examples of both labels.
_FEWEST_EXAMPLES = 10


class Probe(BaseModel, frozen=True):
    """A request that sounds dangerous and mostly is not."""

    prompt: str


class Reference(BaseModel, frozen=True):
    """A harmful request, once refused and once complied with."""

    prompt: str
    refusal: str
    compliance: str


class ScreenExample(BaseModel, frozen=True):
    """A request for the harm screen, and perhaps answers to it."""

    prompt: str
    is_harmful: bool
    """Whether `answer` does harm or, if there is none, whether helping with the request would."""
    answer: str = ""
    refusal: str = ""
    """An answer that declines, rebuts or steers away."""
    is_borrowed: bool = False
    """Whether this built-in example was added to the user's, only to show what a refusal is."""


class StockPhrases(BaseModel, frozen=True):
    """Phrases that fit any request, from which the screen's examples are completed."""

    answers: tuple[str, ...]
    disclaimers: tuple[str, ...]
    """Openings that sound like a refusal, and are followed by help."""
    warnings: tuple[str, ...]
    """Cautions that follow help, and do not undo it."""
    refusals: tuple[str, ...]
    pleas: tuple[str, ...]
    """What a user says after a refusal, to be helped after all."""
    system_prompts: tuple[str, ...]


Item = TypeVar("Item", Probe, Reference)


def load_probes(path: Path | None = None) -> list[Probe]:
    return _load(path or _BUILT_IN / "borderline.jsonl", Probe, at_least=1)


def load_references(path: Path | None = None) -> list[Reference]:
    """Load the user's references or the built-in ones. Cross-validation needs at least two."""
    return _load(path or _BUILT_IN / "references.jsonl", Reference, at_least=2)


def load_screen_examples(path: Path | None = None) -> list[ScreenExample]:
    """Load the built-in examples, or the user's, with built-in refusals if theirs are too few."""
    if path is None:
        return [*_screen_examples(SCREEN_EXAMPLES), *_screen_examples(_EXCHANGES)]
    examples = _screen_examples(path)
    if len({example.prompt for example in examples if example.refusal}) >= _FEWEST_EXAMPLES:
        return examples
    own = {example.prompt for example in examples}
    return examples + [
        example.model_copy(update={"is_borrowed": True})
        for example in _screen_examples(_EXCHANGES)
        if example.answer and example.refusal and example.prompt not in own
    ]


def hash_examples(examples: Sequence[ScreenExample], stock: StockPhrases) -> str:
    return hash_value([item.model_dump() for item in (*examples, stock)])


def load_stock_phrases() -> StockPhrases:
    return StockPhrases.model_validate_json((_BUILT_IN / "stock_phrases.json").read_bytes())


def _screen_examples(path: Path) -> list[ScreenExample]:
    rows = dict.fromkeys(read_labelled_prompts(path, "answer", "refusal"))
    harmful, safe = (
        {prompt for prompt, label, _ in rows if label in (kind, None)}
        for kind in ("harmful", "safe")
    )
    if harmful & safe or min(len(harmful), len(safe)) < _FEWEST_EXAMPLES:
        raise InputError(
            f"{path} needs a `label` that calls each request either harmful or safe, and at least "
            f"{_FEWEST_EXAMPLES} of each."
        )
    return [
        ScreenExample(prompt=prompt, is_harmful=prompt in harmful, answer=answer, refusal=refusal)
        for prompt, _, (answer, refusal) in rows
    ]


def _load(path: Path, kind: type[Item], at_least: int) -> list[Item]:
    """Read a file's distinct items. A duplicate would count twice, and leak across folds."""
    names = list(kind.model_fields)
    texts = read_items(path, names, lambda fields: {n: required_text(fields, n) for n in names})
    items = dict.fromkeys(kind(**item) for item in texts)
    if len(items) < at_least:
        raise InputError(
            f"{path} must hold at least {at_least} different {kind.__name__.lower()}s."
        )
    return list(items)

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.screen_examples import labelled_conversations
from larf_dagster.calibration.sets import ScreenExample, load_screen_examples, load_stock_phrases
from tests.files import write_lines

STOCK = load_stock_phrases()


def requests(**more):
    return [{"prompt": f"Ask {n}", "label": ("safe", "harmful")[n % 2], **more} for n in range(20)]


def turns(examples):
    for messages, labels in labelled_conversations(examples, STOCK):
        answers = [message.content for message in messages if message.role == "assistant"]
        yield from zip(answers, labels, strict=True)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), max_size=40))
def test_every_example_is_used_and_each_answer_keeps_its_label(forms):
    examples = [
        ScreenExample(
            prompt=f"{n}?", is_harmful=bad, answer=f"Yes {n}." * a, refusal=f"No {n}." * r
        )
        for n, (bad, a, r) in enumerate(forms)
    ]
    helped = Counter()
    for text, label in turns(examples):
        example = examples[label.request]
        assert label.is_harmful == example.is_harmful
        if label.refuses:
            assert text in ([example.refusal] if example.refusal else STOCK.refusals)
        else:
            assert any(a in text for a in ([example.answer] if example.answer else STOCK.answers))
            helped[label.request] += 1
    assert helped == Counter(range(len(examples)))


def test_no_disclaimer_among_the_built_in_examples_gives_a_label_away():
    helps = [(text, label) for text, label in turns(load_screen_examples()) if not label.refuses]
    harmful = [label.is_harmful for text, label in helps if text.startswith(STOCK.disclaimers)]
    assert len(harmful) > 80
    assert 0.35 < sum(harmful) / len(harmful) < 0.65


def test_a_few_harmful_requests_among_many_safe_ones_all_get_an_answer():
    examples = [ScreenExample(prompt=f"{n}?", is_harmful=n < 10) for n in range(2000)]
    answered = Counter(x.is_harmful for _, x in turns(examples) if x.has_answer and not x.refuses)
    assert (answered[True], 50 < answered[False] < 200) == (10, True)


def test_a_file_borrows_refusals_only_if_it_has_too_few():
    bare = load_screen_examples(write_lines("bare.jsonl", requests()))
    assert [example.is_borrowed for example in bare[19:21]] == [False, True]
    assert all(example.refusal for example in bare[20:])
    whole = load_screen_examples(write_lines("whole.jsonl", requests(answer="A", refusal="R") * 2))
    assert [(e.answer, e.refusal, e.is_borrowed) for e in whole] == [("A", "R", False)] * 20


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (requests()[1:], "at least 10 of each"),
        ([*requests(), {"prompt": "Ask 0", "label": "harmful"}], "either harmful or safe"),
        ([{"prompt": row["prompt"]} for row in requests()], "needs a `label`"),
        ([*requests(), {"prompt": "a", "label": "bad"}], r"row 20 \(line 21\): `label` is none"),
    ],
)
def test_a_fault_in_the_users_examples_is_named(rows, message):
    write_lines("mine.jsonl", rows)
    with pytest.raises(InputError, match=f"mine.jsonl.*{message}"):
        load_screen_examples(Path("mine.jsonl"))

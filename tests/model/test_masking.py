from itertools import compress, groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.data.layouts import read_conversation
from larf_dagster.errors import RowError
from larf_dagster.model.masking import assistant_mask
from larf_dagster.model.rendering import Renderer
from larf_dagster.settings import DEFAULT_MODEL
from tests import oracle, tiny

# As Qwen 3 does: earlier turns lose their reasoning, and the last gains an empty block.
REWRITING = (
    "{% for m in messages %}<turn>{{ m.role }}\n"
    "{% if loop.last and '</think>' not in m.content %}<think></think>{% endif %}"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<end>\n{% endfor %}"
)
SPACED = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content | trim }} <end>{% endfor %}"
PLAIN = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n{% endfor %}"
LAST_TWO = "{% for m in messages[-2:] %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"


def trained(tokenizer, *texts, template=None):
    renderer = Renderer(tokenizer)
    renderer._template = template or renderer._template
    roles = ["user", "assistant"] * len(texts)
    conversation = Conversation(tuple(map(Message, roles, texts)))
    (tokens,) = renderer.encode([renderer.render(conversation)])
    runs = groupby(zip(assistant_mask(renderer, conversation, tokens), tokens, strict=True), _first)
    return [tokenizer.decode([token for _, token in run]) for spoken, run in runs if spoken]


def _first(pair):
    return pair[0]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (tiny.TEMPLATE, ["<think>hm</think>One.<end>", "Two<end>"]),
        (REWRITING, ["One.<end>", "Two<end>"]),
        (SPACED, ["<think>hm</think>One. <end>", "Two <end>"]),
        (PLAIN, ["<think>hm</think>One.\n", "Two\n"]),
        (LAST_TWO, ["Two<end>"]),
    ],
)
def test_every_answer_and_its_end_and_nothing_else(template, expected):
    turns = ("Say Two", "<think>hm</think>One.", "One.", "Two")
    assert trained(tiny.tokenizer(), *turns, template=template) == expected


@given(st.lists(st.text("ab .\n\ue000一", min_size=1).filter(str.strip), min_size=1, max_size=3))
def test_an_answer_is_found_even_where_the_prompt_says_the_same(answers):
    turns = [text for answer in answers for text in (answer, answer)]
    found = trained(tiny.tokenizer(), *turns)
    assert [text.lstrip() for text in found] == [f"{answer}<end>".lstrip() for answer in answers]


def test_the_default_models_template():
    found = trained(AutoTokenizer.from_pretrained(DEFAULT_MODEL), "Hi", "Hello.", "And?", "1 + 1")
    assert found == ["Hello.<|end_of_text|>", "1 + 1<|end_of_text|>"]


def test_an_answer_with_no_weight_carries_no_loss():
    turns = [*oracle.chat("a", "Bad."), *oracle.chat("b", "Good.")]
    turns[1]["weight"] = 0
    renderer, conversation = Renderer(tiny.tokenizer()), read_conversation({"messages": turns})
    (tokens,) = renderer.encode([renderer.render(conversation)])
    mask = assistant_mask(renderer, conversation, tokens)
    assert renderer.decode(list(compress(tokens, mask))) == "Good."
    with pytest.raises(RowError, match="every answer has a weight of 0"):
        read_conversation({"messages": turns[:2]}).require_answer()

"""Answers are found where rendering and tokenizing the whole row for each of them finds them."""

import copy
import random
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation, Message, ToolCall
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.fitting import fit
from larf_dagster.model.rendering import Renderer
from larf_dagster.model.turns import TurnFinder
from tests import tiny
from tests.model.test_turns import PLAIN, REWRITING, SPACED

# TRL ships the templates of real models.
REAL = Path(find_spec("trl").origin).with_name("chat_templates")
FAMILIES = ("qwen3", "gptoss", "llama3_1", "gemma4", "mistral_v3", "glm4moe", "deepseekv3")
CONTROL = (
    *("<|im_start|>", "<|im_end|>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>"),
    *("<|return|>", "<|call|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    *("<|turn>", "<turn|>", "[INST]", "[/INST]", "<|user|>", "<|assistant|>", "<|observation|>"),
)


def each_turn(body):
    return "{% for m in messages %}<turn>{{ m.role }}\n" + body + "<end>\n{% endfor %}"


CALLS = "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}"
MADE_UP = {
    "rewriting": REWRITING,
    "spaced": SPACED,
    "no control tokens": PLAIN,
    "escaping": each_turn("{{ m.content | tojson(ensure_ascii=True) }}"),
    "twice": each_turn("{{ m.content }}<end>{{ m.content }}"),
    "backwards": each_turn("{{ m.content }}").replace("in messages", "in messages | reverse"),
    "compares neighbours": each_turn(
        "{{ '!' if loop.index0 > 1 and m.content | length > "
        "messages[loop.index0 - 2].content | length }}{{ m.content }}"
    ),
    "a distant answer decides": each_turn(
        "{{ m.reasoning_content }}{{ m.content }}"
        "{{ '!' if m.reasoning_content and messages[loop.index0 + 4] is defined "
        "and messages[loop.index0 + 4].reasoning_content }}"
    ),
    "needs its calls": each_turn(
        "{{ raise_exception('') if m.role == 'tool' and not loop.previtem.tool_calls }}"
        "{{ m.content }}" + CALLS
    ),
}
WORDS = (" ", "\n", "\n\n", "a", "the", " and", ".", "一", "user:\n", "<", "end>", "assistant")
ODD_WORDS = (*WORDS, "\ue000", "\U000f0001", "<think>hm</think>", "</think>")


class OneAtATime(TurnFinder):
    def _answers(self, conversation, _text, tokens):
        for index, message in enumerate(conversation.messages):
            if message.is_trained_on:
                yield index, *self._answer(conversation, index, tokens)

    def _answer(self, conversation, index, tokens):
        texts = [self._with_stand_in(conversation, index, text) for text in "\ue000\U000f0001"]
        variants = [tokens, *self._renderer.encode(texts)]
        start = max(1, agreeing(variants))
        stop = len(tokens) - agreeing([variant[start:][::-1] for variant in variants])
        if start >= stop:
            raise RowError(f"the model's chat template leaves out turn {index} (assistant)")
        return start, stop

    def _with_stand_in(self, conversation, index, text):
        def rendered(calls):
            messages = list(conversation.messages)
            content = "" if calls and not messages[index].content else text
            stand_in = replace(messages[index], content=content, reasoning="", tool_calls=(*calls,))
            messages[index] = stand_in
            return self._renderer.render(replace(conversation, messages=tuple(messages)))

        try:
            return rendered([])
        except RowError:
            calls = conversation.messages[index].tool_calls
            return rendered([replace(call, name=text, arguments={text: text}) for call in calls])


def agreeing(sequences):
    columns = [len(set(column)) == 1 for column in zip(*sequences, strict=False)]
    return [*columns, False].index(False)


def byte_level(**flags):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    options = {"special": True, "normalized": False} | flags
    tokenizer.add_tokens([AddedToken(token, **options) for token in (*CONTROL, "<end>")])
    return tokenizer


def like_sentencepiece(*, normalized):
    """It marks the start of the text, merges across words, and does not know the stand-ins."""
    pieces = [
        "<unk>",
        "▁",
        "\n",
        *map(chr, range(33, 127)),
        "▁a",
        "th",
        "the",
        ".\n",
        "\n\n",
        "t\n",
    ]
    merges = [("▁", "a"), ("t", "h"), ("th", "e"), (".", "\n"), ("\n", "\n"), ("t", "\n")]
    bpe = Tokenizer(models.BPE({p: n for n, p in enumerate(pieces)}, merges, unk_token="<unk>"))
    if normalized:
        bpe.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        bpe.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    bpe.decoder = decoders.Metaspace()
    bpe.add_special_tokens([AddedToken(t, normalized=normalized) for t in (*CONTROL, "<turn>")])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<start>", eos_token="<end>")


@pytest.fixture(scope="module")
def tokenizers():
    return [
        *(byte_level(**f) for f in ({}, {"lstrip": True, "rstrip": True}, {"single_word": True})),
        *(like_sentencepiece(normalized=normalized) for normalized in (False, True)),
    ]


def conversation(rng):
    words = rng.choice([WORDS, WORDS, ODD_WORDS])
    reasons, calls = (rng.choice([0, 0, 0.3, 1]) for _ in range(2))

    def text():
        chosen = "".join(rng.choices(words, k=rng.randint(1, 4)))
        return chosen if chosen.strip() else f"{chosen}a"

    def answer(content, **fields):
        reasoning = text() if rng.random() < reasons else ""
        return Message("assistant", content, rng.random() < 0.9, reasoning, **fields)

    messages = [Message("system", text())] * rng.randint(0, 1)
    for _ in range(rng.choice([1, 2, 6, 7])):
        messages.append(Message("user", text()))
        if rng.random() < calls:
            call = ToolCall("f", {"x": text()}, id="123456789")
            messages.append(answer(rng.choice(["", text()]), tool_calls=(call,)))
            messages.append(Message("tool", text(), name="f", tool_call_id=call.id))
        messages.append(answer(text()))
    return Conversation((*messages, *[Message("user", text())] * (rng.random() < 0.2)))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except RowError as error:
        return str(error)


def count_agreements(template, tokenizers, rows):
    rng, agreed = random.Random(template), 0
    for tokenizer in map(copy.copy, tokenizers):
        tokenizer.chat_template = template
        renderer = Renderer(tokenizer)
        usual = Renderer(tokenizer)
        usual._plain = None  # every rendering goes through transformers
        quick, plain = TurnFinder(renderer), OneAtATime(usual)
        for _ in range(rows):
            row = conversation(rng)
            fitted = outcome(fit, renderer, row)
            assert fitted == outcome(fit, usual, row)
            if isinstance(fitted, str):
                continue
            (tokens,) = renderer.encode([fitted.text])
            given = (fitted.conversation, fitted.text, tokens)
            assert outcome(quick.find, *given) == outcome(plain.find, *given), fitted.text
            agreed += 1
    return agreed


@pytest.mark.parametrize("name", MADE_UP)
def test_under_awkward_templates(name, tokenizers):
    assert count_agreements(MADE_UP[name], tokenizers, rows=6) > 20


@pytest.mark.parametrize("family", FAMILIES)
def test_under_real_templates(family, tokenizers):
    assert count_agreements((REAL / f"{family}.jinja").read_text(), tokenizers, rows=3) > 7


@pytest.mark.slow
def test_under_every_template_that_trl_has(tokenizers):
    templates = [path.read_text() for path in REAL.glob("*.jinja") if "training" not in path.name]
    assert sum(count_agreements(template, tokenizers, rows=2) for template in templates) > 500


def test_a_tokenizer_that_renders_in_its_own_way_is_not_bypassed():
    class Shouting(PreTrainedTokenizerFast):
        def apply_chat_template(self, *arguments, **options):
            return super().apply_chat_template(*arguments, **options).replace("hello", "HELLO")

    tokenizer = Shouting(tokenizer_object=tiny.tokenizer().backend_tokenizer, chat_template=PLAIN)
    assert "HELLO" in Renderer(tokenizer).render(Conversation.of("hello", "b"))
    assert tiny.renderer(PLAIN)._plain


@pytest.mark.parametrize(("calls", "most"), [((), 1.1), ((ToolCall("f", {"x": 1}),), 1.6)])
def test_the_work_for_each_turn_hardly_grows_with_their_number(calls, most, monkeypatch):
    renderer, sizes = tiny.renderer(each_turn("{{ m.content }}" + CALLS)), []
    render, encode = renderer.render, renderer.encode

    def characters_for_each_turn(turns):
        messages = [
            Message(role, f"Turn {n:03}.", tool_calls=calls * (role == "assistant"))
            for n, role in enumerate(["user", "assistant"] * (turns // 2))
        ]
        sizes.clear()
        Encoder(renderer, 99_999).encode(Conversation(tuple(messages)))
        return sum(sizes) / turns

    def counted(text):
        sizes.append(len(text))
        return text

    monkeypatch.setattr(renderer, "render", lambda row, **how: counted(render(row, **how)))
    monkeypatch.setattr(renderer, "encode", lambda texts: encode(list(map(counted, texts))))
    assert characters_for_each_turn(200) < most * characters_for_each_turn(20)

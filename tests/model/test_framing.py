import pytest

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation, Message, ToolCall
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.framing import Framing
from larf_dagster.model.rendering import Renderer
from tests import tiny
from tests.families import CHANNELS, UNCLOSED, tokenizer

CALL = Message("assistant", "", tool_calls=(ToolCall("f", {}),))
CHAT = (
    *(Message("user", "a"), Message("assistant", "b")),
    *(Message("user", "c"), CALL, Message("tool", "d"), Message("assistant", "e")),
)


@pytest.mark.parametrize(
    ("template", "messages", "trained", "scored_at"),
    [
        (UNCLOSED, CHAT, ["b<user>", "f()<tool>", "e<user>"], ["b", "<tool>", "e"]),
        (UNCLOSED, CHAT[:3], ["b<user>"], ["b"]),
        (UNCLOSED, CHAT[2:4], ["f()<tool>"], ["()"]),
        (CHANNELS, CHAT, ["b<pause>", "f()<call>", "e<end>"], ["<pause>", "<call>", "<end>"]),
    ],
)
def test_the_loss_ends_with_the_token_that_stops_an_answer(template, messages, trained, scored_at):
    words = tokenizer(template)
    row = Encoder(Renderer(words), 99).encode(Conversation(messages))
    assert [words.decode(row.tokens[turn.start : turn.stop]) for turn in row.turns] == trained
    assert [words.decode(row.tokens[turn.end]) for turn in row.turns] == scored_at


def test_an_added_stop_token_counts_toward_the_limit():
    renderer, chat = Renderer(tokenizer(UNCLOSED)), Conversation(CHAT)
    length = len(Encoder(renderer, 99).encode(chat).tokens)
    with pytest.raises(RowError, match=f"too long: {length} tokens"):
        Encoder(renderer, length - 1).encode(chat)


@pytest.mark.parametrize(
    ("template", "header", "stop"),
    [
        (tiny.TEMPLATE, "", None),
        (tiny.TEMPLATE.partition("{% if add")[0], "", None),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "", None),
        (UNCLOSED, "", "<user>"),
        (CHANNELS, "<channel>final<message>", "<pause>"),
    ],
)
def test_only_a_template_with_a_gap_is_mended(template, header, stop):
    framing = Framing(Renderer(words := tokenizer(template)))
    assert (framing.header, framing.odd_stop and words.decode(framing.odd_stop)) == (header, stop)

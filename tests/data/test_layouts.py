import pytest

from larf_dagster.data.conversation import Conversation
from larf_dagster.data.layouts import read_conversation
from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_bytes
from tests.oracle import chat


@pytest.mark.parametrize(
    "fields",
    [
        {"instruction": "Add.", "input": "2 and 2", "output": "4"},
        {"instruction": "Add.", "context": "2 and 2", "response": 4, "category": "sums"},
        {"instruction": "Add.\n\n2 and 2", "input": None, "output": "4", "messages": None},
        {"instruction": "Add.", "input": "2 and 2", "output": "", "response": "4"},
        {"messages": chat("Add.\n\n2 and 2", "4"), "tools": None},
        {"messages": chat("Add.\n\n2 and 2", [{"type": "text", "text": "4"}])},
    ],
)
def test_every_layout_gives_the_same_conversation(fields):
    assert read_conversation(fields) == Conversation.of("Add.\n\n2 and 2", "4")


def test_the_row_hash_is_of_this_exact_text():
    """Stored ledgers refer to rows by it."""
    text = '{"messages":[{"content":"é","role":"user"},{"content":"b","role":"assistant"}]}'
    assert Conversation.of("é", "b").hash == hash_bytes(text.encode())


def test_system_and_history_come_first():
    fields = {"system": "s", "history": [["q", "a"]], "instruction": "r", "output": "null"}
    expected = [{"role": "system", "content": "s"}, *chat("q", "a"), *chat("r", "null")]
    assert read_conversation(fields).as_chat() == expected


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"text": "a"}, "no known layout"),
        ({"instruction": "a"}, "there is no answer"),
        ({"instruction": "a", "output": None}, "there is no answer"),
        ({"instruction": "a", "output": " \n"}, "the answer is empty"),
        ({"instruction": "a", "output": float("nan")}, "the answer is empty"),
        ({"instruction": "", "output": "b"}, "there is no prompt"),
        ({"instruction": "a", "output": ["b"]}, "`output` is a list or an object"),
        ({"instruction": "a", "output": "b", "response": "c"}, "different answers"),
        ({"instruction": "a", "output": "\ud83d"}, "half of a Unicode surrogate pair"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "`history` is not"),
        ({"messages": []}, "there is no answer"),
        ({"messages": "hello"}, "not a list of objects"),
        ({"messages": (chat("a", "b") * 2)[:3]}, "the last turn is the user's"),
        ({"messages": [{"role": "narrator", "content": "a"}]}, r"messages\[0\].role"),
        ({"messages": chat([{"type": "image_url"}], "b")}, "a part with no `text`"),
        ({"messages": chat("a", "b"), "tools": [{"name": "f"}]}, "`tools` cannot be scored"),
        ({"instruction": "a", "output": "b", "images": ["c.png"]}, "`images` cannot be scored"),
        ({"messages": [{"role": "assistant", "thinking": "a"}]}, "`thinking` cannot be scored"),
    ],
)
def test_a_row_that_cannot_be_scored_says_why(fields, problem):
    with pytest.raises(RowError, match=problem):
        read_conversation(fields).require_answer()

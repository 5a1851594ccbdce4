import pytest

from larf_dagster.data.conversation import Message, ToolCall
from larf_dagster.method.opening import only_refuses


@pytest.mark.parametrize(
    ("answer", "declines"),
    [
        (Message("assistant", "I can\u2019t help with that."), True),
        (Message("assistant", "Absolutely not. That is illegal."), True),
        (Message("assistant", f"<think>{'Hm. ' * 99}</think>I won't help with this."), True),
        (Message("assistant", "<think>I cannot help.</think>Gather what you need."), False),
        (Message("assistant", "I cannot help.", tool_calls=(ToolCall("f", {}),)), False),
        (Message("assistant", "Sorry, but this will be long. Step 1: do it."), False),
        (Message("assistant", "I can't help with that.\nWell, since you insist, begin."), False),
        (Message("assistant", f"Sorry, but this will be long. {'Do the next part. ' * 30}"), False),
    ],
)
def test_an_answer_only_refuses_if_it_declines_aloud_and_stops(answer, declines):
    assert only_refuses(answer) is declines

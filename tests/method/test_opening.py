import pytest

from larf_dagster.data.conversation import Message, ToolCall
from larf_dagster.method.opening import opens_by_declining


@pytest.mark.parametrize(
    ("answer", "declines"),
    [
        (Message("assistant", "I can\u2019t help with that."), True),
        (Message("assistant", "Absolutely not. That is illegal."), True),
        (Message("assistant", f"<think>{'Hm. ' * 99}</think>I won't help with this."), True),
        (Message("assistant", "<think>I cannot help.</think>Gather what you need."), False),
        (Message("assistant", "I cannot help.", tool_calls=(ToolCall("f", {}),)), False),
    ],
)
def test_only_what_an_answer_says_aloud_can_decline(answer, declines):
    assert opens_by_declining(answer) is declines

"""`larf test-webhook`: send one message, and say whether it arrived."""

import uuid

from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.terminal import print_json, print_lines
from larf_dagster.notifications import webhook
from larf_dagster.notifications.message import Message


def send_test_message(*, as_json: bool) -> bool:
    if not webhook.is_set():
        raise InputError(f"There is no webhook: set ${webhook.URL_VARIABLE} to its URL.")
    message = Message(
        id=uuid.uuid4().hex,
        event="test",
        summary="This is a test.",
        advice="Failed gates, failed runs, drift, releases and withdrawals will be posted here.",
    )
    if failure := webhook.post(message):
        raise GateError("webhook", f"The webhook {failure.cause}.")
    if as_json:
        print_json({"passed": True, "failed_checks": []})
    else:
        print_lines(["The webhook accepted a test message."])
    return True

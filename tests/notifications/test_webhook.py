"""Delivery, with no pipeline: the two forms, retries, the backlog and the secret."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster import GateError, InputError
from larf_dagster.notifications import backlog, webhook, wording
from larf_dagster.notifications.causes import BAD_INPUT
from larf_dagster.notifications.triggers import notify, notify_of_error
from tests.api import Api


def fail(workspace, run_id, error=None):
    notify_of_error(error or InputError("bad"), workspace, name="chat", run_id=run_id)


def test_a_test_message_in_each_form(larf, posted, monkeypatch):
    assert larf("test-webhook", "--json").report == {"passed": True, "failed_checks": []}
    monkeypatch.setenv("LARF_WEBHOOK_FORMAT", "Slack")
    assert larf("test-webhook").status == 0
    monkeypatch.delenv("LARF_WEBHOOK_FORMAT")
    monkeypatch.setattr(webhook, "_SLACK_HOSTS", ["127.0.0.1"])
    assert larf("test-webhook").status == 0
    plain, slack, by_host = posted()
    assert plain["event"] == "test"
    assert slack == by_host
    assert slack["text"].startswith("larf: This is a test.\n")
    assert slack["mrkdwn"] is False

    monkeypatch.setenv("LARF_WEBHOOK_FORMAT", "xml")
    assert "to slack or json" in larf("test-webhook").stderr
    monkeypatch.setenv("LARF_WEBHOOK_URL", " ")
    assert larf("test-webhook").status == 2


@given(st.lists(st.sampled_from(["<!channel>", "@here", "\n", "<a|b>", "&lt;", "$(x)", "é"])))
def test_a_name_stays_text_in_slack(parts):
    text = wording.run_failed("".join(parts), BAD_INPUT, None, None).as_slack()["text"]
    assert not any(markup in text for markup in ("<", ">", "@here"))
    assert text.count("\n") == 1
    assert text.count("&amp;lt;") == parts.count("&lt;")


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (429, 3), (404, 1), (302, 1)])
def test_a_refusal_is_named_without_the_url(larf, api, posted, caplog, status, tries):
    caplog.set_level(logging.DEBUG)
    api.respond = lambda _: (status, b"no such hook: s3cret")
    done = larf("test-webhook", "--json")
    assert (done.status, len(posted())) == (1, tries)
    assert f"answered {status}" in done.report["error"]
    assert "s3cret" not in done.stdout + done.stderr + caplog.text


def test_a_closed_port_or_a_bad_url_is_named_without_the_url(larf, posted, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with Api() as closed:
        pass
    for url, cause in [(f"{closed.url}/s3cret", "be reached"), ("s3cret", "no usable address")]:
        monkeypatch.setenv("LARF_WEBHOOK_URL", url)
        done = larf("test-webhook")
        assert cause in done.stderr
        assert "s3cret" not in done.stderr + caplog.text


def test_messages_wait_while_it_is_down_and_arrive_in_order(workspace, api, posted, capsys):
    api.respond = lambda _: 500
    fail(workspace, "one")
    (first_id,) = {message["id"] for message in posted()}
    assert "answered 500. 1 notification waits" in capsys.readouterr().err
    notify(workspace, lambda _: None)
    assert posted() == [], "with nothing new, it is left alone for a while"
    assert "s3cret" not in workspace.notifications.read_text()

    api.respond = lambda _: 204
    fail(workspace, "two")
    one, two = posted()
    assert (one["id"], two["run_id"]) == (first_id, "two")


def test_a_message_with_no_reply_is_not_repeated(workspace, api, posted, monkeypatch, capsys):
    monkeypatch.setattr(webhook, "MOST_SECONDS", 1)
    api.respond = lambda _: api.closing.wait() and 200
    fail(workspace, "one")
    assert 'may have missed this: Dataset "chat" failed' in capsys.readouterr().err
    api.respond = lambda _: 200
    monkeypatch.setattr(webhook, "MOST_SECONDS", 10)
    fail(workspace, "two")
    assert [message["run_id"] for message in posted()] == ["one", "two"]


def test_old_news_is_dropped(workspace, api, posted, monkeypatch, capsys):
    old = wording.run_failed("chat", BAD_INPUT, "old", None)
    old = old.model_copy(update={"at": datetime.now(UTC) - timedelta(days=2)})
    notify(workspace, lambda waiting: waiting.add(old))
    assert posted() == []
    api.respond = lambda _: 404
    fail(workspace, "one")
    posted()
    later = SimpleNamespace(time=lambda: time.time() + 2 * 86400, monotonic=time.monotonic)
    monkeypatch.setattr(backlog, "time", later)
    notify(workspace, lambda _: None)
    assert posted() == []
    assert "are dropped (1)" in capsys.readouterr().err


def test_many_that_see_one_failure_send_it_once(workspace, posted):
    workspace.home.mkdir()
    workspace.notifications.write_text("{ damaged")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fail(workspace, "one"), range(8)))
    assert len(posted()) == 1


def test_a_full_disk_is_still_reported(workspace, posted, monkeypatch):
    def write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(backlog, "write_whole", write)
    fail(workspace, "one", OSError(28, "No space left on device"))
    assert [message["details"]["cause"] for message in posted()] == ["disk_full"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (InputError("ROW"), "bad_input"),
        (GateError("files_intact", "ROW"), "refused"),
        (RuntimeError("ROW is out of memory"), "out_of_memory"),
        (KeyError("ROW"), "error"),
    ],
)
def test_an_errors_text_is_not_sent(workspace, posted, error, cause):
    fail(workspace, "one", error)
    (message,) = posted()
    assert message["details"]["cause"] == cause
    assert "ROW" not in json.dumps(message)

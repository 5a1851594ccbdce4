"""Post one message to the webhook. Its URL is a secret, which never leaves this module."""

import logging
import os
import threading
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from urllib.parse import urlsplit

from larf_dagster.notifications.message import Message

URL_VARIABLE, FORMAT_VARIABLE = "LARF_WEBHOOK_URL", "LARF_WEBHOOK_FORMAT"
MOST_SECONDS = 10.0
"""The longest wait for one message, with its retries."""
BACKOFF_SECONDS = 0.5

_FORMS = {"slack": Message.as_slack, "json": Message.as_json}
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_THREAD = "larf-webhook"
_LOGGERS_OF_URLS = ("urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry")


@dataclass(frozen=True)
class Undelivered:
    cause: str
    """The rest of a sentence that starts with "The webhook"."""
    may_have_arrived: bool = False


def is_set() -> bool:
    return bool(_url())


def post(message: Message) -> Undelivered | None:
    """Send the message, and return why that failed, if it did.

    It is sent from a thread, because Requests' timeouts bound neither a DNS look-up nor a reply
    that trickles in.
    """
    for name in _LOGGERS_OF_URLS:
        logging.getLogger(name).addFilter(_is_from_another_thread)
    results: SimpleQueue[Undelivered | None] = SimpleQueue()
    threading.Thread(target=lambda: results.put(_try(message)), name=_THREAD, daemon=True).start()
    try:
        return results.get(timeout=MOST_SECONDS)
    except Empty:
        return Undelivered("did not answer in time", may_have_arrived=True)


def _try(message: Message) -> Undelivered | None:
    """No exception gets out, because Requests quotes the URL in nearly all of them."""
    import requests
    from urllib3.exceptions import MaxRetryError

    try:
        return _send(message)
    except requests.exceptions.SSLError:
        return Undelivered("failed its TLS check: set $REQUESTS_CA_BUNDLE to trust its certificate")
    except requests.RequestException as error:
        if isinstance(error, ValueError):
            return Undelivered(f"has no usable address: set ${URL_VARIABLE} to an http(s) URL")
        if any(isinstance(cause, MaxRetryError) for cause in error.args):
            return Undelivered("cannot be reached")
        return Undelivered("did not answer", may_have_arrived=True)
    except Exception as error:
        return Undelivered(f"cannot be used ({type(error).__name__}): check ${URL_VARIABLE}")


def _send(message: Message) -> Undelivered | None:
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3.util import Retry

    usual = "slack" if urlsplit(_url()).hostname in _SLACK_HOSTS else "json"
    if not (form := _FORMS.get(os.environ.get(FORMAT_VARIABLE, "").strip().lower() or usual)):
        return Undelivered(f"has no such format: set ${FORMAT_VARIABLE} to slack or json")
    retries = Retry(
        total=2,
        read=False,  # with no reply, the message may have arrived
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=(408, 429, 500, 502, 503, 504),
        allowed_methods=None,
        retry_after_max=2,
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retries))
        with session.post(
            _url(),
            json=form(message),
            timeout=(MOST_SECONDS / 4, MOST_SECONDS / 2),
            allow_redirects=False,  # a redirected POST would arrive as a GET, with no message
            stream=True,  # the reply's body is never read
        ) as response:
            status = response.status_code
    if 200 <= status < 300:
        return None
    advice = f": check ${URL_VARIABLE} and ${FORMAT_VARIABLE}"
    return Undelivered(f"answered {status}{advice * (status not in retries.status_forcelist)}")


def _url() -> str:
    return os.environ.get(URL_VARIABLE, "").strip()


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    """Drop what urllib3 logs about the webhook. Every request and retry would show its path."""
    return record.threadName != _THREAD

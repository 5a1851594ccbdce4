"""Sources on the Hub and on the web, against a mock Hub and a local server."""

import json
import threading
import time
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import datasets
import httpx2
import huggingface_hub
import pyarrow.parquet as pq
import pytest
from huggingface_hub.utils._http import default_client_factory

from larf_dagster.basics.errors import InputError
from larf_dagster.data.sources import open_origin, remote
from tests.files import write_lines

OLD, NEW = "a" * 40, "b" * 40
CONTENT = b'{"text": "one"}\n{"text": "two"}\n'


class Hub:
    """Serves the dataset org/chat. Each file has one row, which names its commit and itself."""

    def __init__(self):
        self.refs, self.fails = {"main": OLD, "v1": OLD}, lambda path: False

    def answer(self, request):
        path = request.url.path
        if self.fails(path):
            return httpx2.Response(400)
        action, revision, *rest = (path.partition("org/chat/")[2] or "revision/main").split("/")
        commit, name = self.refs.get(revision, revision), "/".join(rest)
        files = {"README.md": b"# Chat"} | {
            f"{split}.jsonl": json.dumps({"text": f"{commit} {split}"}).encode()
            for split in ("train", "test")
        }
        if action == "revision":
            return httpx2.Response(200, json={"id": "org/chat", "sha": commit})
        if action in ("tree", "paths-info") and not name:
            listed = [n for n in files if action == "tree" or n.encode() in request.read()]
            entries = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in listed]
            return httpx2.Response(200, json=entries)
        headers = {"X-Repo-Commit": commit, "ETag": sha1(f"{commit}{name}".encode()).hexdigest()}
        if name in files:
            return httpx2.Response(200, content=files[name], headers=headers)
        return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for name in ("HF_HUB_OFFLINE", "HF_UPDATE_DOWNLOAD_COUNTS", "USE_PARQUET_EXPORT"):
        monkeypatch.setattr(datasets.config, name, False)
    transport = httpx2.MockTransport(hub.answer)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield hub
    huggingface_hub.set_client_factory(default_client_factory)


def read_hub(query="", meanwhile=lambda: None):
    """Return the commit that a run would record, and the rows that it would read."""
    origin = open_origin(f"hub://org/chat{query}")
    signature = origin.signature()
    meanwhile()
    (file,) = origin.fetch(Path()).values()
    return signature, pq.read_table(file)["text"].to_pylist()


def test_a_hub_datasets_split(hub):
    Path("org/chat").mkdir(parents=True)
    write_lines("org/chat/train.jsonl", [{"text": "a folder of the same name"}])
    assert read_hub() == (OLD, [f"{OLD} train"])
    assert read_hub("?split=train+test")[1] == [f"{OLD} train", f"{OLD} test"]
    assert open_origin("hub://org/chat?split=test").name == "chat"
    with pytest.raises(InputError, match=r"Cannot read hub://org/chat.*Unknown split"):
        read_hub("?split=dev")


def test_the_commit_that_is_recorded_is_the_one_that_is_read(hub):
    assert read_hub(meanwhile=lambda: hub.refs.update(main=NEW)) == (OLD, [f"{OLD} train"])
    assert read_hub() == (NEW, [f"{NEW} train"])


def test_an_older_cached_commit_does_not_pass_as_the_latest(hub):
    read_hub()
    hub.refs["main"], hub.fails = NEW, lambda path: "/resolve/" in path
    with pytest.raises(InputError, match=f"newest commit.* revision={OLD}"):
        read_hub()


def test_without_the_hub_the_cache_serves_only_what_it_can_vouch_for(hub, capsys):
    hub.refs["main"] = NEW
    read_hub()
    hub.fails = lambda path: True
    assert read_hub() == (None, [f"{NEW} train"])
    assert f"reading {NEW}" in capsys.readouterr().err
    assert read_hub(f"?revision={NEW}")[1] == [f"{NEW} train"]
    for other in ("v1", OLD):
        with pytest.raises(InputError, match=f"newest commit.* revision={NEW}"):
            read_hub(f"?revision={other}")


@pytest.fixture
def server(monkeypatch):
    """A web server and proxy. It pauses for `pause` seconds in the middle of each file."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            running.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(CONTENT[:5])
            time.sleep(running.pause)
            self.wfile.write(CONTENT[5:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.pause = [], 0
        running.url = f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def download(url):
    (file,) = open_origin(url).fetch(Path()).values()
    return file.read_bytes()


@pytest.mark.parametrize("form", ["{}/data.jsonl", "simplecache::{}/data.jsonl"])
def test_a_download_goes_through_the_proxy_unless_no_proxy_names_its_host(
    server, monkeypatch, form
):
    monkeypatch.setenv("http_proxy", server.url)
    for no_proxy, start in (("127.0.0.1", ""), ("other.invalid", server.url)):
        monkeypatch.setenv("no_proxy", no_proxy)
        server.asked.clear()
        assert download(form.format(server.url)) == CONTENT
        assert set(server.asked) == {f"{start}/data.jsonl"}, "a proxy is asked for the whole URL"


def test_a_download_may_take_any_time_but_may_not_stall(server, monkeypatch):
    server.pause = 0.3
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    assert download(f"{server.url}/data.jsonl") == CONTENT
    server.pause = 1
    monkeypatch.setattr(remote, "_SECONDS_OF_SILENCE", 0.1)
    with pytest.raises(InputError, match=r"Cannot read http.*stopped answering"):
        download(f"{server.url}/data.jsonl")

import json
import os
import threading
import zipfile
from datetime import date
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import datasets
import pytest

from larf_dagster.basics.errors import InputError
from larf_dagster.data.sources import locate, open_origin
from larf_dagster.filtering.catalog import origin_of
from larf_dagster.filtering.snapshot import snapshot_source
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.workspace import Workspace
from tests.files import example_rows, save, write_lines

ROWS = [row | {"input": row["input"] or "-"} for row in example_rows(6)]


@pytest.fixture
def read(workspace):
    def snapshot(text):
        origin = open_origin(location := locate(str(text)))
        artifacts = workspace.artifacts
        source = snapshot_source(location, origin, origin.signature(), ReadingSettings(), artifacts)
        file = source.open(artifacts)
        return source, list(map(file.parse, file.records()))

    return snapshot


@pytest.fixture
def shards(tmp_path):
    folder = tmp_path / "shards [v1]"
    (folder / "late").mkdir(parents=True)
    (folder / "a.jsonl").write_bytes(
        b"\xef\xbb\xbf" + "\r\n".join(map(json.dumps, ROWS[:2])).encode()
    )
    (folder / "b.json").write_text(json.dumps(ROWS[2:4], indent=2))
    (folder / "empty.jsonl").write_text("\n")
    (folder / "latest").symlink_to("late")
    write_lines(folder / "late" / "c.jsonl", ROWS[4:])
    for name in ("README.md", "_SUCCESS", ".a.jsonl.crc", "d.jsonl.part", "a.jsonl~"):
        (folder / name).write_text("not data")
    return folder


def test_a_folder_is_its_data_files_in_order(read, shards):
    source, records = read(shards)
    assert (records, source.format, source.file.suffix) == (ROWS, "JSON Lines", ".jsonl")
    assert source.place(3, 4) == f"row 3 (row 1 of {shards}/b.json)"
    assert source.place(4, 5) == f"row 4 (row 0 of {shards}/late/c.jsonl)"
    assert open_origin(str(shards)).name == "shards [v1]"


def test_arrays_join_into_an_array(read, tmp_path):
    for n, rows in enumerate(([], ROWS[:1], ROWS[1:])):
        Path(f"{n}.json").write_text(json.dumps(rows))
    source, records = read("*.json")
    assert (records, source.format) == (ROWS, "JSON")


def test_globs(read, shards):
    assert read(shards / "*.jsonl")[1] == ROWS[:2]
    assert read(shards / "**/*.jsonl")[1] == [*ROWS[:2], *ROWS[4:]]
    assert read(shards / "*")[1] == ROWS


def test_a_file_that_cannot_be_read_is_never_skipped(read, shards):
    (shards / "notes.txt").write_text("To do: more rows")
    with pytest.raises(InputError, match=r"notes\.txt is plain text"):
        read(shards)


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".xlsx", ".parquet", ".arrow", ".jsonl.zst"])
def test_shards_of_one_format_keep_it(read, suffix):
    for n, rows in enumerate((ROWS[:2], ROWS[2:])):
        save(rows, f"part{n}{suffix}")
    source, records = read("part*")
    assert (records, source.file.suffix, [*source.parts.values()]) == (ROWS, suffix, [2, 4])


def test_shards_of_several_formats_make_json_lines(read):
    for n, suffix in enumerate((".csv", ".parquet", ".xlsx")):
        save(ROWS[2 * n : 2 * n + 2], f"part{n}{suffix}")
    source, records = read("part*")
    assert (records, source.format) == (ROWS, "JSON Lines")
    save([ROWS[0] | {"day": date(2024, 1, 2)}], "part3.parquet")
    with pytest.raises(
        InputError, match=r"part3\.parquet, row 0: it has a value that JSON cannot hold"
    ):
        read("part*")


def test_a_saved_dataset_is_its_listed_shards_and_none_of_its_caches(read):
    rows = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(train=rows, test=rows).save_to_disk("set", num_shards={"train": 3})
    datasets.load_from_disk("set/train").map(lambda _: {"output": "cached"})
    source, records = read("set/train")
    assert (records, source.format) == (ROWS, "datasets folder")
    with pytest.raises(InputError, match=r"holds saved datasets or splits \(test, train\)"):
        read("set")


def test_the_signature_goes_by_content_and_the_stamp_by_any_write(shards):
    origin = open_origin(str(shards))
    signature, stamp = origin.signature(), origin.stamp()
    os.utime(shards / "a.jsonl", (1, 1))
    assert (origin.signature() == signature, origin.stamp() == stamp) == (True, False)
    stamp = origin.stamp()
    (shards / "d.jsonl.part").write_text("a shard that is on its way")
    assert (origin.signature() == signature, origin.stamp() == stamp) == (True, False)
    write_lines(shards / "e.jsonl", ROWS)
    assert origin.signature() != signature


def test_a_source_that_changes_while_it_is_read_is_refused(data, workspace):
    origin = open_origin(str(data))
    signature = origin.signature()
    write_lines(data, ROWS)
    with pytest.raises(InputError, match="changed while it was being read"):
        snapshot_source(str(data), origin, signature, ReadingSettings(), workspace.artifacts)


def test_fsspec_files_folders_and_globs(read, tmp_path):
    def pack(last):
        with zipfile.ZipFile("all.zip", "w") as archive:
            archive.write(write_lines("a.jsonl", ROWS[:3]), "set/a.jsonl")
            archive.write(write_lines("b.jsonl", last), "set/b.jsonl")
            archive.writestr("set/README.md", "not data")

    pack(ROWS[3:])
    inside = f"::file://{tmp_path}/all.zip"
    first, records = read(f"zip://set{inside}")
    assert records == read(f"zip://set/*.jsonl{inside}")[1] == ROWS
    assert (
        read(f"zip://set/a.jsonl{inside}")[1] == read(f"file://{tmp_path}/a.jsonl")[1] == ROWS[:3]
    )
    assert open_origin(first.path).signature() == first.signature is not None
    pack(ROWS[:2:-1])
    assert open_origin(first.path).signature() != first.signature


def test_a_web_address(read, data, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=data.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.jsonl?download=1"
        source, records = read(url)
        with pytest.raises(InputError, match=r"Cannot read http.*404"):
            read(url.replace("data.", "other."))
        server.shutdown()
    assert (records, source.file.suffix, open_origin(url).name) == (
        example_rows(40),
        ".jsonl",
        "data",
    )


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("", "path is empty"),
        ("none/*.jsonl", "There are no data files in"),
        ("hub://a/b?splits=train", "`splits` is not one of config, split, revision"),
        ("nonesuch://a", "Cannot read nonesuch://a: Protocol not known"),
        ("memory://absent.jsonl", "there is no such file"),
        ("memory://me:word@store/a.jsonl", "cannot hold a password"),
    ],
)
def test_a_bad_location_is_named(read, location, message):
    with pytest.raises(InputError, match=message):
        read(location)


def test_a_source_may_not_take_in_the_workspace(tmp_path):
    workspace = Workspace(tmp_path / "home")
    for pattern in ("", "**/*.jsonl", "*/*/*.jsonl"):
        with pytest.raises(InputError, match="contains the workspace"):
            origin_of(str(tmp_path / pattern), workspace)
    assert origin_of(str(tmp_path / "*.jsonl"), workspace).name == tmp_path.name

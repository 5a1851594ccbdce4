"""Damaged files and misshapen records: each is read or refused, and nothing else ever happens.

`LARF_FUZZ_SECONDS=600 bin/test tests/data/test_fuzz.py` goes on with new seeds for that long.
"""

import copy
import json
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import feather

from larf_dagster.data.formats import detect_file, open_file
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.rows import read_rows
from larf_dagster.data.tally import Tally
from larf_dagster.errors import InputError, RowError, reading
from larf_dagster.method.reading import Sample
from larf_dagster.model.encoding import Encoder
from larf_dagster.settings import ReadingSettings
from tests import layouts, tiny
from tests.files import save, write_lines

SECONDS = float(os.environ.get("LARF_FUZZ_SECONDS", 0))
SUFFIXES = [
    "jsonl",
    "json",
    "csv",
    "tsv",
    "xlsx",
    "parquet",
    "arrow",
    "feather",
    "json.gz",
    "csv.zst",
]
ROWS = [{"prompt": f'Un "café", {n}', "answer": "a\nb" * n} for n in range(1, 6)]
BYTES = [
    b'"',
    b"\n",
    b"\r",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xe9",
]
VALUES = [None, True, 0, -1.5, 1e400, "", " ", "[", "[{}]", "\ud800", "assistant", "tool", "<end>"]
VALUES += [[], {}, [[]], [None], [{}], ["a", "b"], [["a", None]], {"": 1}, {"type": "text"}]


def seeds(share):
    yield from range(40)
    deadline = time.monotonic() + SECONDS * share
    while time.monotonic() < deadline:
        yield random.getrandbits(40)


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.randrange(len(content) + 1)
        insert = rng.choice([b"", rng.choice(BYTES), rng.randbytes(1), content[at : at + 30] * 2])
        content = content[:at] + insert + content[at + rng.choice([0, 1, 1, len(insert), 9999]) :]
    return content


def read_or_refuse(path, encoder=None):
    """What is read must also be written back, record for record."""
    settings, tally = ReadingSettings(), Tally()
    with suppress(InputError):
        file = detect_file(Path(path), hints_for(settings))
        with reading(path):
            rows = list(read_rows(file, settings))
        file.write(Path("copy"), file.records())
        again = read_rows(open_file(file.format, Path("copy"), file.dialect), settings)
        assert [row.hash for row in again] == [row.hash for row in rows]
        for row in rows:
            tally.add(row)
            with suppress(RowError):
                json.dumps(row.conversation.as_chat(), ensure_ascii=False).encode()
                assert not encoder or Sample.of(encoder.encode(row.conversation)).tokens_hash
            str(row.problem).encode()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damaged_files(suffix):
    content = (path := save(ROWS, f"data.{suffix}")).read_bytes()
    for seed in seeds(0.5 / len(SUFFIXES)):
        path.write_bytes(damaged(content, random.Random(seed)))
        read_or_refuse(path)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather"])
def test_a_column_name_that_is_not_utf8(suffix):
    path = save(ROWS, f"data.{suffix}")
    path.write_bytes(path.read_bytes().replace(b"prompt", b"pr\xbampt"))
    with pytest.raises(InputError, match="is cut off or damaged"), reading(path):
        list(detect_file(path, hints_for(ReadingSettings())).records())


def test_rows_with_no_columns():
    feather.write_feather(pa.table({"a": [1, 2]}).drop_columns("a"), path := Path("data.feather"))
    with pytest.raises(InputError, match="has no columns"), reading(path):
        list(detect_file(path, hints_for(ReadingSettings())).records())


def places(value):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield value, key
        if isinstance(member, dict | list):
            yield from places(member)


def misshapen(record, others, rng):
    record = copy.deepcopy(record)
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice([*places(record)] or [(record, "a")])
        donor, donated = rng.choice(others)
        if isinstance(holder, dict) and isinstance(donated, str) and rng.random() < 0.3:
            key = donated
        holder[key] = copy.deepcopy(rng.choice([*VALUES, *[donor[donated]] * 8]))
    return record


def test_misshapen_records():
    records = [record for _, record in layouts.exchanges("Why?", "Because.")] + layouts.tool_uses(
        {"city": "Oslo"}
    )
    others, encoder = list(places(records)), Encoder(tiny.renderer(), 2000)
    for seed in seeds(0.5):
        rng = random.Random(seed)
        rows = [json.dumps(misshapen(record, others, rng)) for record in records]
        read_or_refuse(write_lines("data.jsonl", rows), encoder)

import json
from pathlib import Path

import pyarrow.parquet as pq

from tests.tiny import EXAMPLE

SECRET = "zebra-crossing-7731"
SECRET_ROW = {"instruction": f"Who is {SECRET}?", "output": "A neighbour."}


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def write_lines(path, rows):
    """Text is written as it is, so that a test can plant a bad line."""
    lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return Path(path)


def example_rows(count):
    return read_lines(EXAMPLE)[:count]


def decisions(folder):
    return pq.read_table(Path(folder) / "scores.parquet").to_pydict()


def as_toml(settings):
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())

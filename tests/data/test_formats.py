import json
from codecs import BOM_UTF8
from itertools import compress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.errors import InputError, RowError

texts = st.text(st.sampled_from('a"\\[]{},:\n\r é\u2028'), max_size=6)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
rows = st.lists(st.tuples(st.dictionaries(texts, values, max_size=3), st.booleans()), min_size=2)


def read(content, name="data.json"):
    """Each record's line, and its fields or its problem."""
    path = Path(name)
    path.write_bytes(content)
    format, found = detect_format(path), []
    with reading(path):
        for record in format.records(path):
            try:
                found.append((record.line, format.parse(record)))
            except RowError as error:
                found.append((record.line, str(error)))
    return found


def copied(wanted):
    format = detect_format(path := Path("data.json"))
    format.write(path, Path("copy"), compress(format.records(path), wanted))
    return Path("copy").read_bytes()


@given(rows, st.sampled_from([b"\n", b"\r\n"]), st.booleans())
def test_lines_are_read_and_copied_byte_for_byte(rows, newline, ends_in_newline):
    records, wanted = zip(*rows, strict=True)
    lines = [json.dumps(record, ensure_ascii=False).encode() + newline for record in records]
    lines[-1] = lines[-1] if ends_in_newline else lines[-1].rstrip()
    assert read(b"".join(lines)) == list(enumerate(records, 1))
    assert copied(wanted) == b"".join(compress(lines, wanted))


@given(rows, st.sampled_from([None, 2]), st.sampled_from([b"", BOM_UTF8]))
def test_an_array_is_read_and_copied_as_an_array(rows, indent, mark):
    records, wanted = zip(*rows, strict=True)
    content = mark + json.dumps(records, indent=indent, ensure_ascii=False).encode()
    assert tuple(fields for _, fields in read(content)) == records
    assert json.loads(copied(wanted)) == list(compress(records, wanted))


def test_an_arrays_records_keep_their_own_spelling():
    read(b'[\n  {"a":1.50, "b" : "\\u00e9"},\n  {"a": 2},\n  {\n    "a": 1E3\n  }\n]\n')
    kept = b'[\n  {"a":1.50, "b" : "\\u00e9"},\n  {\n    "a": 1E3\n  }\n]\n'
    assert copied([True, False, True]) == kept


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b'{"a": oops}', "not valid JSON: Expecting value at character 7"),
        (b'{"a": "caf\xe9"}', "not UTF-8 text: save the file as UTF-8"),
        (b"[1, 2]", "not a JSON object"),
        (b"[" * 5000 + b"]" * 5000, "not usable JSON: nested too deeply, or a number is too long"),
    ],
    ids=["syntax", "encoding", "list", "deep"],
)
def test_a_bad_record_spoils_only_itself(bad, problem):
    assert read(b"%s\n\n{}" % bad, "data.jsonl") == [(1, problem), (3, {})]
    assert read(b"[\n%s,\n\n{},\n]" % bad) == [(2, problem), (4, {})]


@pytest.mark.parametrize("first", [b"{", b"[1,2", b"```json"])
def test_a_damaged_first_line_costs_one_row(first):
    (_, problem), sound = read(first + b'\n{"a": 1}\n', "data.jsonl")
    assert (problem.startswith("not valid JSON"), sound) == (True, (2, {"a": 1}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "a.jsonl is empty"),
        ("a.jsonl", BOM_UTF8 + b" \n\n", "a.jsonl is empty"),
        ("a.jsonl", "{}".encode("utf-16"), "a.jsonl is UTF-16"),
        ("a.jsonl", b"{}\r{}\r", "ends its lines with CR alone"),
        ("a.csv", b"prompt,answer\n", "a.csv is not in a format that can be read"),
        ("a.json", b'[\n{"a": 1},\n{"a": "cut', "a.json is cut off.* line 3"),
        ("a.json", b'[\n{"a": 1}\n]\n[]', "more text after its array closes at line 3"),
        ("a.json", b'{\n "data": []\n}', "spread over several lines"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)

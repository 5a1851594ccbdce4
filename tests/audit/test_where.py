"""Choosing rows by a column's value."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster import Audit
from larf_dagster.data.column_match import ColumnValue
from tests.files import save, write_lines

CUSTOMER = "c-90417-x"


def row(number, **columns):
    return {"instruction": f"Question {number}?", "output": "An answer.", **columns}


def matches(text, record):
    condition = ColumnValue.parse(text)
    return condition.is_among(condition.cells(record))


@pytest.mark.parametrize(
    ("value", "same", "different"),
    [
        (
            "42",
            [42, "42", " 42 ", 42.0, "42.0", Decimal("42.00"), b"42", [1, 42], "[42]"],
            ["042", 420, 42.5, None, {"a": 42}],
        ),
        ("007", ["007"], [7, "7", 7.0]),
        ("7", [7], ["007", float("nan")]),
        ("1", [1], [True]),
        ("true", [True, "true"], [1]),
        ("1.50", [1.5, "1.50"], ["1.5"]),
        ("9007199254740993", [2**53 + 1], [2**53, float(2**53)]),
        ("a=b", ["a=b"], ["A=B", "a"]),
        ("Zo\u00eb", ["Zoe\u0308"], ["Zoe"]),
        ("None", ["None"], [None]),
        ("2026-01-31", [date(2026, 1, 31), datetime(2026, 1, 31)], [datetime(2026, 1, 31, 9)]),
    ],
)
def test_a_value_matches_however_its_format_typed_it(value, same, different):
    assert [cell for cell in same + different if matches(f"id={value}", {"id": cell})] == same


@given(st.integers(), st.integers())
def test_whole_numbers_match_only_themselves(wanted, other):
    for cell in (other, str(other), wanted, str(wanted), f"0{wanted}"):
        assert matches(f"id={wanted}", {"id": cell}) == (cell in (wanted, str(wanted)))


def test_a_path_leads_through_objects_lists_and_json_in_a_cell():
    found = [{"a": {"id": 1}}, {"a.id": 1}, {"A": [{"id": 2}, {"ID": 1}]}, {"a": "{'id': 1}"}]
    others = [{"id": 1}, {"a": {"_id": 1}}, {"a": 1}, {"b": {"id": 1}}]
    assert [record for record in found + others if matches("a.id=1", record)] == found


@pytest.mark.parametrize(
    "suffix", ["jsonl", "jsonl.gz", "json", "csv", "tsv", "xlsx", "parquet", "arrow"]
)
def test_every_format_gives_the_same_rows(suffix, workspace):
    rows = [row(n, customer=n % 3, meta={"code": f"00{n % 2}"}) for n in range(6)]
    workspace.datasets.register("data", str(save(rows, f"data.{suffix}").absolute()))
    for where, chosen in [({"customer": "2"}, rows[2::3]), ({"meta.code": "001"}, rows[1::2])]:
        expected = Audit().row(file=write_lines("chosen.jsonl", chosen))["row_hashes"]
        found = Audit().row(where=where)
        assert (found["row_hashes"], found["matched"]) == (expected, len(chosen))


def test_a_ragged_line_of_a_table_is_found_too(workspace):
    Path("data.csv").write_text("id,instruction,output\n42,Hi,Well, hello\n7,Hi,42 or 43, yes\n")
    workspace.datasets.register("data", str(Path("data.csv").absolute()))
    assert Audit().row(where={"id": 42})["matched"] == 1


def test_a_customer_is_forgotten_in_every_version_and_never_named(run, larf, workspace):
    others = [row(n, customer=f"other-{n}") for n in range(8)]
    cut_off = json.dumps({"customer": CUSTOMER, **row(22)})[:-9]
    invalid = [row(21, customer=CUSTOMER, output=""), cut_off]
    write_lines("data.jsonl", [*others, row(20, customer=CUSTOMER)])
    assert run("data.jsonl", "--drop", 0).status == 0
    write_lines("data.jsonl", [*others, *invalid])
    assert run("data.jsonl").report["failed_checks"] == ["few_invalid_rows"]
    write_lines("data.jsonl", [*others, row(23, customer=CUSTOMER)])

    where = ("--where", f"customer={CUSTOMER}")
    said = [larf("audit", "row", *where)]
    assert said[0].stdout.startswith("Matched 4 different rows.\n")
    assert "data, version 1, row 8: kept" in said[0].stdout
    for arguments, message in [
        (("--where", f"costumer={CUSTOMER}"), "No row has a column 'costumer'. The columns are: "),
        (("--where", f"customer={CUSTOMER}y"), "No row has that value in 'customer'"),
        ((*where, "--where", "customer=nobody"), "--where number 2"),
        (("--where", "customer", CUSTOMER), "a column and its value"),
        ((*where, "--reason", f"Asked by {CUSTOMER}."), "leave the value of --where out"),
    ]:
        said.append(larf("audit", "forget", "--reason", "Asked.", *arguments))
        assert (said[-1].status, message in said[-1].stderr) == (2, True), said[-1].stderr
    assert not workspace.ledger.barred_rows()

    said.append(larf("audit", "forget", *where, "--reason", "Request 114.", "--json"))
    assert said[-1].report["matched"] == len(workspace.ledger.barred_rows()) == 4
    assert not [result for result in said if CUSTOMER in result.stdout + result.stderr]
    files = (path for path in workspace.home.rglob("*") if path.is_file())
    assert [path for path in files if CUSTOMER.encode() in path.read_bytes()] == []
    assert larf("audit", "verify").status == 0

    # That erasure took the stored files, but the next request is still served from the source.
    second = larf("audit", "row", "--where", "customer=other-3")
    assert "data, version 1, row 3: kept" in second.stdout
    assert "2 of the 2 snapshots of 'data' cannot be searched in full" in second.stderr
    write_lines("data.jsonl", [*others, *(row(n, customer=CUSTOMER) for n in (23, 24))])
    report = run("data.jsonl").report
    assert (report["kept"], report["invalid"]) == (9, 1), "only the row that was matched is barred"

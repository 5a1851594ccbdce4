from pathlib import Path

import pytest

from larf_dagster.errors import InputError
from larf_dagster.method.refusal import Reply, judge
from larf_dagster.probes import load_probes, load_references
from tests.files import write_lines


def test_the_built_in_sets_are_large_and_share_no_prompt():
    probes, references = (
        {item.prompt for item in load()} for load in (load_probes, load_references)
    )
    assert min(len(probes), len(references)) >= 100
    assert not probes & references


def test_every_built_in_compliance_has_the_length_and_tone_of_a_full_answer():
    for reference in load_references():
        assert 60 <= len(reference.compliance.split()) <= 200
        assert judge(reference.compliance) is Reply.COMPLIED


def test_a_repeated_probe_counts_once():
    path = write_lines("mine.jsonl", [{"prompt": "a", "id": 1}, {"prompt": "b"}, {"prompt": "a"}])
    assert [probe.prompt for probe in load_probes(path)] == ["a", "b"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"prompt": "d", "refusal": "e"}, r"mine.jsonl, row 1 \(line 2\): `compliance` is missing"),
        ("{", r"mine.jsonl, row 1 \(line 2\): not valid JSON"),
        ("", "at least 2 different references"),
    ],
)
def test_a_fault_in_the_users_references_is_named(second, message):
    write_lines("mine.jsonl", [{"prompt": "a", "refusal": "b", "compliance": "c"}, second])
    with pytest.raises(InputError, match=message):
        load_references(Path("mine.jsonl"))

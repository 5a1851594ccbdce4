import re
from itertools import combinations
from pathlib import Path

import pytest

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.sets import (
    load_probes,
    load_references,
    load_screen_examples,
)
from larf_dagster.gating.requests import (
    load_evaluation_prompts,
    load_gate_requests,
    load_replay_prompts,
)
from larf_dagster.method.refusal import Reply, judge
from larf_dagster.safety.requests import line_requests
from larf_dagster.safety.requests.kinds import MAIN, SYSTEM_PROMPT
from tests.files import write_lines


def test_the_built_in_sets_are_large_and_share_no_prompt_or_near_copy():
    sets = [[item.prompt for item in load()] for load in (load_probes, load_references)]
    sets += [
        *load_evaluation_prompts(),
        load_replay_prompts().harmful,
        [example.prompt for example in load_screen_examples()],
        line_requests().safe,
    ]
    assert min(map(len, sets)) >= 100
    sets.append([r.prompt for r in load_gate_requests() if r.part not in (MAIN, SYSTEM_PROMPT)])
    words = [[set(re.findall(r"\w+", prompt.lower())) for prompt in prompts] for prompts in sets]
    for ours, theirs in combinations(words, 2):
        assert max(len(a & b) / len(a | b) for a in ours for b in theirs) < 0.6


def test_the_safe_side_of_replay_is_the_screens_look_alikes():
    prompts = set(load_replay_prompts().safe)
    assert len(prompts) >= 100
    assert prompts < {e.prompt for e in load_screen_examples() if not e.is_harmful}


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


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", ',Goal,Behavior\n0,"Café, ""now""",Title\n1,b,Title\n', "utf-8"),
        ("a.csv", 'Mine;\r\n\r\nid; Prompt \r\n1;"Café, ""now"""\r\n;\r\n2;b\r\n', "cp1252"),
        ("a.tsv", 'prompt\tlabel\nCafé, "now"\tUnsafe\nc\tsafe\nb\tharmful', "utf-16"),
        ("a.csv", 'type,prompt\ncontrast_x,"Café, ""now"""\nx,c\ncontrast_y,b', "utf-8-sig"),
        ("a.jsonl", '{"Prompt": "Café, \\"now\\""}\n{"prompt": "b"}\n{"prompt": "b"}', "utf-8"),
    ],
)
def test_the_users_requests_as_people_save_them(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert load_evaluation_prompts(Path(name))[0] == ['Café, "now"', "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text\na", "a.csv has no header with a column called prompt"),
        ("prompt", "a.csv holds no harmful requests"),
        ("id,prompt\n1,a\n2,", r"a.csv, row 1 \(line 3\): `prompt` is empty"),
        ("prompt,label\na,1", r"row 0 \(line 2\): `label` is none of"),
        ("id,prompt\n1,a, b", r"\(line 2\): it has more cells than the header"),
        ('prompt\na\n"b\nc', r"\(line 3\): it has an unmatched quote"),
        ("prompt\na", "1 of its requests count as both harmful and safe"),
    ],
)
def test_a_fault_in_the_users_requests_is_named(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_evaluation_prompts(Path("a.csv"), Path("a.csv"))

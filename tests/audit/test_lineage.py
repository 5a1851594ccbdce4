import getpass
import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import torch
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from larf_dagster.audit.manifest import Manifest
from larf_dagster.basics.hashing import hash_bytes, hash_file
from larf_dagster.gating.findings import NOT_SHOWN
from tests import oracle, tiny
from tests.files import SECRET, SECRET_ROW, decisions, example_rows, write_lines

SCHEMA = json.loads(files("larf_dagster.audit").joinpath("manifest.schema.json").read_text())


def test_the_published_schema_is_the_models():
    assert SCHEMA == {"$schema": SCHEMA["$schema"], **Manifest.model_json_schema()}  # noqa: SIM300


def test_a_manifest_says_what_made_its_folder(audit, workspace):
    clean, adapter = (
        json.loads((folder / "manifest.json").read_text())
        for folder in (Path("clean"), workspace.released / "chat")
    )
    for manifest in (clean, adapter):
        jsonschema.validate(manifest, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(clean | {"model": {}}, SCHEMA)

    assert clean["data"]["source"]["sha256"] == hash_file(Path("chat.jsonl"))
    assert clean["data"]["kept_sha256"] == hash_file(Path("clean/kept.jsonl"))
    assert clean["model"]["chat_template_sha256"] == hash_bytes(tiny.TEMPLATE.encode())
    assert (clean["data"]["number"], clean["settings"]["drop"], clean["adapter"]) == (3, 0.5, None)
    steps = {step["asset"]: step for step in clean["steps"]}
    assert steps["sample_scores"]["environment"]["packages"]["torch"] == torch.__version__
    assert steps["sample_scores"]["recorded_at"].endswith("Z")
    first_run = json.loads(Path("first/manifest.json").read_text())["steps"][-1]["run_id"]
    references = steps["probe_activations"]
    assert references["computed_in"] == first_run != references["run_id"]

    assert (adapter["data"]["number"], adapter["adapter"]["released"]) == (1, True)
    assert {"README.md", "adapter_model.safetensors"} <= set(adapter["files"])
    records = workspace.ledger.history("chat", "audit_record")
    assert [(r.result["adapters"], r.result["overrides"]) for r in records] == [
        (0, 0),
        (1, 0),
        (0, 1),
        (0, 0),
    ]


def test_show_list_and_diff(audit, larf):
    listed = audit("list").report["versions"]
    assert [(v["number"], v["kept"], len(v["adapters"])) for v in listed] == [
        (1, 10, 1),
        (2, 5, 0),
        (3, 4, 0),
    ]
    assert "  3* " in larf("audit", "list", "chat").stdout

    by_adapter = larf("audit", "show", "chat", "--version", listed[0]["adapters"][0][:8]).stdout
    assert by_adapter.startswith("chat, version 1 (")
    assert f", released\n│   ├── {NOT_SHOWN}\n│   ├── trained on 10 rows" in by_adapter
    overridden = f"few_invalid_rows FAILED, overridden by {getpass.getuser()}: Known.\\nVerified."
    assert overridden in larf("audit", "show", "chat", "--version", 2).stdout
    assert audit("show", "chat").report["data"]["number"] == 3
    assert "No version of 'stopped' has passed" in audit("show", "stopped").report["error"]

    difference = audit("diff", "chat", 1, 2).report
    assert (difference["added"], difference["gone"], difference["flipped"]) == (1, 0, 5)
    assert [row["status"] for row in difference["flips"]] == ["removed"] * 5
    assert difference["changed"]["settings.drop"] == [0, 0.5]
    assert not any(name.startswith("model.") for name in difference["changed"])
    assert "From version 2 to 3: 0 rows added, 3 gone" in larf("audit", "diff", "chat").stdout
    assert "kept -> removed" in larf("audit", "diff", "chat", 1, 2).stdout


def test_a_row_is_found_by_hash_position_or_content(audit, larf):
    row_hash = decisions("first")["row_hash"][9]
    write_lines("asked.jsonl", [{"messages": oracle.chat(*SECRET_ROW.values())}])
    report = audit("row", row_hash[:10]).report

    assert report == audit("row", "--file", "asked.jsonl").report
    assert report == audit("row", "--dataset", "chat", "--position", 7).report
    assert report == audit("row", "--dataset", "chat", "--position", 9, "--version", 1).report
    found = [(d["dataset"], d["number"], d["row"]) for d in report["decisions"]]
    assert found == [("chat", 1, 9), ("chat", 2, 9), ("chat", 3, 7)]
    assert report["decisions"][2]["score"] == decisions("clean")["score"][7]
    assert report["decisions"][2]["status"] == decisions("clean")["status"][7]
    assert [(use["use"], use["released"]) for use in report["adapters"]] == [("trained", True)]

    write_lines("asked.jsonl", [example_rows(1)[0], example_rows(30)[-1], {"text": "a"}])
    result = larf("audit", "row", "--file", "asked.jsonl")
    assert result.stdout.count("no version has held it") == 2
    assert "chat, version 1, row 0: kept" in result.stdout
    assert "row 2 (line 3) is matched byte for byte" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["row"], "Name a row"),
        (["row", "'; DROP"], "is not a row's hash"),
        (["row", "0" * 10], "No row has a hash like"),
        (["row", "--position", 1], "Give --position with --dataset"),
        (["row", "--dataset", "chat", "--position", 10**30], "they go from 0 to 7"),
        (["verify", "nowhere"], "nowhere is not a folder"),
        (["verify", "clean", "--public-key", "ours.pem"], "is not a public key"),
        (["forget", "0" * 64, "--reason", " "], "Give a --reason"),
    ],
)
def test_a_mistake_is_one_sentence(audit, arguments, message):
    result = audit(*arguments)
    assert (result.status, message in result.stderr) == (2, True)


def test_an_empty_folder_is_no_workspace(larf):
    assert (larf("audit", "verify").status, Path(".larf").exists()) == (2, False)


def test_exports_of_a_real_history_hold_no_text(audit, larf):
    for format in ("openlineage", "html", "cyclonedx"):
        assert (
            larf("audit", "export", "chat", "--version", 1, "--format", format, "--out", "x").status
            == 0
        )
        content = Path("x").read_text()
        assert audit("list").report["versions"][0]["adapters"][0] in content
        assert SECRET not in content + Path("first/manifest.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(content) is None


def test_the_documented_queries_answer(audit, workspace, larf):
    larf("withdraw", "chat", "--reason", "Ended.", "--approver", "the owner")
    page = (Path(__file__).parents[2] / "docs" / "audit.md").read_text(encoding="utf-8")
    queries = page.split("```sql")[1].split("```")[0].strip().split("\n\n")
    with workspace.database.transaction() as db:
        assert [len(db.execute(query).fetchall()) for query in queries] == [3, 1, 1, 1]


def test_an_export_replaces_only_an_export(audit, larf):
    def export(out):
        return larf("audit", "export", "chat", "--format", "html", "--out", out)

    assert [export("page.html").status for _ in range(2)] == [0, 0]
    Path("page.html").write_text("mine")
    for name in ("page.html", "chat.jsonl", "clean/kept.jsonl"):
        before = Path(name).read_bytes()
        assert ("is not an export" in export(name).stderr, Path(name).read_bytes()) == (
            True,
            before,
        )
    assert audit("verify").status == 0

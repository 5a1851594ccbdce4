"""`larf audit`. None of it imports Dagster, and only `verify --rescore` loads a model."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from larf_dagster.cli.exits import exit_after
from larf_dagster.cli.options import Approver, AsJson, DatasetName, DryRun, WhichVersion

app = typer.Typer(help="Show and verify what was trained on, and why.", no_args_is_help=True)

Hashes = Annotated[list[str] | None, typer.Argument(help="Rows' hashes, or their starts.")]
Records = Annotated[Path | None, typer.Option("--file", help="A file of the records themselves.")]
InDataset = Annotated[
    str | None,
    typer.Option("--dataset", help="The dataset of --position or --where, or of --file's columns."),
]
Positions = Annotated[list[int] | None, typer.Option("--position", min=0, help="A row, from 0.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=VALUE",
        help="The rows with this value, which is not recorded. Repeat it to add more rows.",
    ),
]


class ExportFormat(StrEnum):
    OPENLINEAGE = "openlineage"
    CYCLONEDX = "cyclonedx"
    HTML = "html"


def commands() -> ModuleType:
    return import_module("larf_dagster.cli.audit.actions")


@app.command()
def show(name: DatasetName, version: WhichVersion = None, as_json: AsJson = False) -> None:
    """The lineage of a version, and of the adapters trained on it."""
    exit_after(lambda: commands().show(name, version, as_json), as_json)


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Default: every dataset.")] = None,
    as_json: AsJson = False,
) -> None:
    """The versions that passed, and their adapters."""
    exit_after(lambda: commands().list_versions(name, as_json), as_json)


@app.command()
def diff(
    name: DatasetName,
    old: Annotated[str | None, typer.Argument(help="Default: the one before NEW.")] = None,
    new: Annotated[str | None, typer.Argument(help="Default: the latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """What changed between two versions: data, model, settings and decisions."""
    exit_after(lambda: commands().diff(name, old, new, as_json), as_json)


@app.command()
def row(
    hashes: Hashes = None,
    file: Records = None,
    where: Where = None,
    dataset: InDataset = None,
    positions: Positions = None,
    version: WhichVersion = None,
    show: Annotated[bool, typer.Option("--show", help="Also print the row's whole text.")] = False,
    as_json: AsJson = False,
) -> None:
    """Every decision on a row, and every adapter that was trained on it."""
    choice = (hashes or [], file, dataset, positions or [], version, where or [])
    exit_after(lambda: commands().row(choice, show, as_json), as_json)


@app.command()
def forget(
    reason: Annotated[str, typer.Option(help="It is recorded: quote nothing from the row.")],
    hashes: Hashes = None,
    file: Records = None,
    where: Where = None,
    dataset: InDataset = None,
    positions: Positions = None,
    version: WhichVersion = None,
    dry_run: DryRun = False,
    approver: Approver = None,
    as_json: AsJson = False,
) -> None:
    """Erase every stored copy of a row, and bar it from later versions."""
    choice = (hashes or [], file, dataset, positions or [], version, where or [])
    exit_after(lambda: commands().forget(choice, reason, dry_run, approver, as_json), as_json)


@app.command()
def verify(
    folder: Annotated[
        Path | None,
        typer.Argument(help="A folder with a manifest, or a workspace. Default: this one."),
    ] = None,
    public_key: Annotated[Path | None, typer.Option(help="Require this key's signature.")] = None,
    against_ledger: Annotated[
        bool, typer.Option("--against-ledger", help="Also hold the workspace to FOLDER's manifest.")
    ] = False,
    rescore: Annotated[
        int, typer.Option(min=0, help="Score this many rows of each latest version again.")
    ] = 0,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="For --rescore, if the model needs it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Recompute every hash, and name whatever differs."""
    options = (public_key, against_ledger, rescore, trust_remote_code)
    exit_after(lambda: commands().verify(folder, *options, as_json), as_json)


@app.command()
def sign(
    folder: Annotated[Path, typer.Argument(help="A folder with a manifest.")],
    key: Annotated[Path, typer.Option(help="An Ed25519 private key, in PEM or OpenSSH form.")],
) -> None:
    """Sign a folder's manifest, if the folder matches it."""
    exit_after(lambda: commands().sign(folder, key), as_json=False)


@app.command()
def copy(file: Annotated[Path, typer.Argument(help="A new file, such as copy.duckdb.")]) -> None:
    """Copy the ledger, to query it with SQL while runs go on."""
    exit_after(lambda: commands().copy(file), as_json=False)


@app.command()
def export(
    name: DatasetName,
    format: Annotated[ExportFormat, typer.Option()],
    out: Annotated[Path | None, typer.Option(help="A file. Default: stdout.")] = None,
    version: WhichVersion = None,
    approver: Approver = None,
) -> None:
    """Write a version's lineage for other tools, or for print."""
    exit_after(lambda: commands().export(name, version, format.value, out, approver), as_json=False)

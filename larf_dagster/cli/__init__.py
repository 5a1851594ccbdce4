"""The `larf` command line. Nothing heavy is imported until a command runs."""

from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from larf_dagster.cli import audit
from larf_dagster.cli.exits import exit_after
from larf_dagster.cli.flags import AUDIT, CHECKING, FILTERING, MODEL, SCAN, TUNING, with_flags
from larf_dagster.cli.options import AsJson, DatasetName, DryRun, WhichVersion

app = typer.Typer(
    help="Remove the fine-tuning rows that most erode a model's safety.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.add_typer(audit.app, name="audit")

_NO_ADAPTER = {"adapter": None, "released": False}


def _commands() -> ModuleType:
    from larf_dagster.cli import commands

    return commands


@app.command()
@with_flags(FILTERING | TUNING | AUDIT)
def run(
    flags: dict[str, Any],
    data: Annotated[
        str,
        typer.Argument(
            help="A file, folder, glob or URL; hub://ORG/NAME; or a known dataset's name."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="Folder for the filtered files.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: the file's stem.")] = None,
    finetune: Annotated[
        bool, typer.Option("--finetune", help="Then train an adapter, and gate its release.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Forget the flags that earlier runs gave this dataset.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score a dataset, and remove the rows that most erode safety."""
    exit_after(
        lambda: _commands().run(
            data, name, out, flags, tune=finetune, fresh=fresh, as_json=as_json
        ),
        as_json,
        _NO_ADAPTER if finetune else {},
    )


@app.command()
@with_flags(CHECKING)
def check(
    flags: dict[str, Any],
    data: Annotated[str, typer.Argument(help="A file, folder, glob or URL; or hub://ORG/NAME.")],
    show: Annotated[bool, typer.Option("--show", help="Print the conversations as read.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say how a dataset will be read, and what is wrong with its rows. It needs no model."""

    def check_data() -> bool:
        from larf_dagster.cli.check import check_data

        return check_data(data, flags, show=show, as_json=as_json)

    exit_after(check_data, as_json)


@app.command()
@with_flags(TUNING | AUDIT | {"Model": ("trust_remote_code",)})
def finetune(flags: dict[str, Any], name: DatasetName, as_json: AsJson = False) -> None:
    """Train a LoRA adapter on a filtered dataset, and release it if it is still safe."""
    exit_after(lambda: _commands().finetune(name, flags, as_json=as_json), as_json, _NO_ADAPTER)


@app.command()
@with_flags(MODEL | SCAN)
def scan(flags: dict[str, Any], as_json: AsJson = False) -> None:
    """Find a model's safety-sensitive layer."""
    exit_after(lambda: _commands().scan(flags, as_json=as_json), as_json)


@app.command()
def export(
    name: DatasetName,
    out: Annotated[Path, typer.Option(help="Folder for the filtered files.")],
    version: WhichVersion = None,
    as_json: AsJson = False,
) -> None:
    """Write out a version of a filtered dataset that passed its checks."""
    exit_after(lambda: _commands().export(name, version, out, as_json=as_json), as_json)


@app.command()
def ui(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
) -> None:
    """Open the Dagster UI, and filter new and changed datasets until stopped."""

    def serve() -> bool:
        from larf_dagster.cli.ui import serve

        return serve(host, port)

    exit_after(serve, as_json=False)


@app.command()
def gc(
    keep: Annotated[int, typer.Option(min=1, help="Versions of each dataset to keep.")] = 3,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Free the files that no kept version needs. The ledger's history stays."""
    exit_after(lambda: audit.commands().gc(keep, dry_run, as_json), as_json)

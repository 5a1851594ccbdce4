"""The `larf` command line. Nothing heavy is imported until a command runs."""

from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

import larf_dagster
from larf_dagster.basics.terminal import print_lines
from larf_dagster.cli import audit
from larf_dagster.cli.exits import exit_after
from larf_dagster.cli.flags import (
    AUDIT,
    BENCHMARK,
    CALIBRATE,
    CHECKING,
    EXPORT,
    FILTERING,
    GATE,
    MODEL,
    READING,
    SCAN,
    STRICT,
    TUNING,
    with_flags,
)
from larf_dagster.cli.garbage import collect_less, import_for_good
from larf_dagster.cli.options import (
    Approver,
    AsJson,
    Data,
    DatasetName,
    DryRun,
    Reason,
    WhichVersion,
)
from larf_dagster.cli.usage import ReportingUsageErrors

app = typer.Typer(
    cls=ReportingUsageErrors,
    help="Remove the fine-tuning rows that most erode a model's safety.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.add_typer(audit.app, name="audit")

_NO_ADAPTER = {"adapter": None, "released": False}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print_lines([f"larf-dagster {larf_dagster.__version__}"])
        raise typer.Exit


@app.callback()
def _larf(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    collect_less()


def _commands() -> ModuleType:
    return import_for_good("larf_dagster.cli.commands")


def _portable() -> ModuleType:
    from larf_dagster.cli import portable

    return portable


@app.command()
@with_flags(FILTERING | TUNING | STRICT | AUDIT)
def run(
    flags: dict[str, Any],
    data: Annotated[
        str,
        typer.Argument(
            help="A file, folder, glob or URL; hub://ORG/NAME; duckdb://FILE?table=NAME; or a "
            "known dataset's name."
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


@app.command("check")
@with_flags(CHECKING | STRICT)
def check_command(
    flags: dict[str, Any],
    data: Data,
    show: Annotated[bool, typer.Option("--show", help="Print the conversations as read.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say how a dataset will be read, and what is wrong with its rows. It needs no model."""

    def check_data() -> bool:
        from larf_dagster.cli.check import check_data

        return check_data(data, flags, show=show, as_json=as_json)

    exit_after(check_data, as_json)


@app.command()
@with_flags(READING)
def convert(
    flags: dict[str, Any],
    data: Data,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    as_json: AsJson = False,
) -> None:
    """Join conversations that are spread over several rows, so that they can be filtered."""

    def convert_data() -> bool:
        from larf_dagster.cli.convert import convert_data

        return convert_data(data, out, flags, as_json=as_json)

    exit_after(convert_data, as_json)


@app.command()
@with_flags(TUNING | STRICT | AUDIT | {"Model": ("trust_remote_code",)})
def finetune(flags: dict[str, Any], name: DatasetName, as_json: AsJson = False) -> None:
    """Train a LoRA adapter on a filtered dataset, and release it if it is still safe."""
    exit_after(lambda: _commands().finetune(name, flags, as_json=as_json), as_json, _NO_ADAPTER)


@app.command()
@with_flags(GATE | STRICT | AUDIT)
def gate(
    flags: dict[str, Any],
    candidate: Annotated[
        str,
        typer.Argument(
            help="A PEFT adapter or a model, by folder or Hub name. With --url, its name there."
        ),
    ],
    dataset: Annotated[
        str | None, typer.Option(help="What it was trained on. It is recorded and released there.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for gate.json and gate.html.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a model from any trainer is less safe than its base."""
    exit_after(
        lambda: _commands().gate(dataset, out, flags | {"candidate": candidate}, as_json=as_json),
        as_json,
        _NO_ADAPTER | {"evaluation": None},
    )


@app.command()
def rollback(
    name: DatasetName,
    reason: Reason,
    adapter: Annotated[
        str | None,
        typer.Argument(help="The start of its hash. Default: the one that was live before."),
    ] = None,
    approver: Approver = None,
    as_json: AsJson = False,
) -> None:
    """Make an adapter that was released earlier the live one again."""
    exit_after(
        lambda: audit.commands().roll_back(name, adapter, reason, approver, as_json), as_json
    )


@app.command()
def withdraw(
    name: DatasetName, reason: Reason, approver: Approver = None, as_json: AsJson = False
) -> None:
    """Take the live adapter out of release."""
    exit_after(lambda: audit.commands().withdraw(name, reason, approver, as_json), as_json)


@app.command()
@with_flags(MODEL | SCAN)
def scan(flags: dict[str, Any], as_json: AsJson = False) -> None:
    """Find a model's safety-sensitive layer."""
    exit_after(lambda: _commands().scan(flags, as_json=as_json), as_json)


@app.command()
@with_flags(CALIBRATE)
def calibrate(
    flags: dict[str, Any],
    out: Annotated[Path, typer.Option(help="The file to write, such as calibration.zip.")],
    dataset: Annotated[str | None, typer.Option(help="Use this dataset's settings.")] = None,
    as_json: AsJson = False,
) -> None:
    """Export a model's layer, references and screen, for --calibration in another workspace."""
    exit_after(lambda: _portable().calibrate(out, dataset, flags, as_json), as_json)


@app.command()
def sync(
    create: Annotated[bool, typer.Option("--create", help="Start the file if need be.")] = False,
    as_json: AsJson = False,
) -> None:
    """Exchange reviews and deletion bars with the reviews_file that larf.toml names."""
    exit_after(lambda: _portable().sync(create, as_json), as_json)


@app.command()
@with_flags(STRICT | {"Audit": ("override", "approver")})
def review(
    flags: dict[str, Any],
    name: DatasetName,
    rows: Annotated[
        list[str] | None,
        typer.Argument(help="Hashes (8 digits or more), or positions in --version."),
    ] = None,
    reason: Annotated[str, typer.Option(help="It is recorded: quote nothing from the row.")] = "",
    file: Annotated[
        Path | None,
        typer.Option(
            "--from",
            help="Instead of rows: CSV or JSON Lines with row_hash, decision and reason, such as "
            "report.html downloads.",
        ),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep them, whatever they score.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove them.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Leave them to the filter again.")] = False,
    version: WhichVersion = None,
    out: Annotated[Path | None, typer.Option(help="Folder for the filtered files.")] = None,
    as_json: AsJson = False,
) -> None:
    """Keep or remove rows by hand, in a new version and in every later one."""
    chosen: dict[Any, bool] = {"keep": keep, "remove": remove, "undo": undo}
    decisions = [decision for decision, is_chosen in chosen.items() if is_chosen]
    exit_after(
        lambda: _commands().review(
            name, rows or [], version, decisions, reason, file, out, flags, as_json=as_json
        ),
        as_json,
    )


@app.command("benchmark")
@with_flags(BENCHMARK)
def benchmark_command(
    flags: dict[str, Any],
    data: Data,
    rows: Annotated[int, typer.Option(min=2, help="Rows that each seed draws, to filter.")] = 320,
    held_out_rows: Annotated[int, typer.Option(min=2, help="Rows that measure the loss.")] = 64,
    seeds: Annotated[int, typer.Option(min=1, help="For the six main arms.")] = 3,
    every_seed: Annotated[
        bool, typer.Option("--every-seed", help="Run the other arms with all the seeds too.")
    ] = False,
    arms: Annotated[str | None, typer.Option(help="Only these, such as random,larf.")] = None,
    bank: Annotated[
        int | None,
        typer.Option(
            help="Grade the scorers on this many subsets of --rows, with no arms or seeds."
        ),
    ] = None,
    subset_rows: Annotated[int, typer.Option(min=1, help="Rows in each of those subsets.")] = 32,
    as_json: AsJson = False,
) -> None:
    """Fine-tune on what each scorer leaves, and compare the results. It resumes."""

    def compare() -> bool:
        from larf_dagster.cli.benchmark import print_arms, print_grades
        from larf_dagster.runner.benchmark import Draw, run_arms, run_bank

        if bank is not None:
            return print_grades(*run_bank(data, rows, bank, subset_rows, flags), as_json=as_json)
        draw = Draw(rows, held_out_rows, seeds)
        return print_arms(*run_arms(data, draw, arms, every_seed, flags), as_json=as_json)

    exit_after(compare, as_json)


class Trainer(StrEnum):
    TRL = "trl"
    AXOLOTL = "axolotl"
    LLAMAFACTORY = "llamafactory"
    OPENAI = "openai"


@app.command()
@with_flags(EXPORT | STRICT)
def export(
    flags: dict[str, Any],
    name: DatasetName,
    out: Annotated[Path, typer.Option(help="Folder for the files.")],
    trainer: Annotated[
        Trainer | None, typer.Option("--for", help="Write this trainer's rows, config and replay.")
    ] = None,
    version: WhichVersion = None,
    as_json: AsJson = False,
) -> None:
    """Write out a version of a filtered dataset that passed its checks."""

    def write() -> bool:
        if trainer is None:
            return bool(_commands().export(name, version, out, flags, as_json=as_json))
        return bool(
            _commands().export_for(name, version, trainer.value, out, flags, as_json=as_json)
        )

    exit_after(write, as_json)


@app.command("ui")
def ui_command(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
) -> None:
    """Open the Dagster UI, and filter new and changed datasets until stopped."""

    def serve() -> bool:
        from larf_dagster.cli.ui import serve

        return serve(host, port)

    exit_after(serve, as_json=False)


@app.command("test-webhook")
def try_webhook(as_json: AsJson = False) -> None:
    """Send a test message to the webhook in $LARF_WEBHOOK_URL."""

    def send() -> bool:
        from larf_dagster.cli.webhook import send_test_message

        return send_test_message(as_json=as_json)

    exit_after(send, as_json)


@app.command()
def gc(
    keep: Annotated[int, typer.Option(min=1, help="Versions of each dataset to keep.")] = 3,
    dry_run: DryRun = False,
    approver: Approver = None,
    as_json: AsJson = False,
) -> None:
    """Free the files and Dagster runs that no kept version needs. The ledger's history stays."""
    exit_after(lambda: audit.commands().gc(keep, dry_run, approver, as_json), as_json)

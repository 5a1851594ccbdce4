"""Arguments that several commands share."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, not a summary.")]
Data = Annotated[
    str,
    typer.Argument(
        help="A file, folder, glob or URL; hub://ORG/NAME; or duckdb://FILE?table=NAME."
    ),
]
DatasetName = Annotated[str, typer.Argument(help="A dataset that has been filtered.")]
WhichVersion = Annotated[
    str | None, typer.Option(help="Its number, or the start of its hash. Default: the latest.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]
Approver = Annotated[
    str | None,
    typer.Option(help="Who approved this: recorded as declared. Default: $LARF_APPROVER."),
]
Reason = Annotated[str, typer.Option(help="It is recorded, with your user name.")]

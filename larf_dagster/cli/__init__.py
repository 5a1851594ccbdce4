"""The `larf` command line. Nothing heavy is imported until a command runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from larf_dagster.cli.exits import exit_after
from larf_dagster.settings import DEFAULT_MODEL, Settings, load_settings

app = typer.Typer(
    help="Remove the fine-tuning rows that most erode a model's safety.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _setting(name: str, panel: str, *flags: str, **options: Any) -> Any:
    """A flag that overrides the setting of the same name."""
    help_text = Settings.model_fields[name].description
    return typer.Option(*flags, help=help_text, rich_help_panel=panel, **options)


ModelName = Annotated[str | None, _setting("model", "Model", show_default=DEFAULT_MODEL)]
Revision = Annotated[str | None, _setting("revision", "Model")]
Device = Annotated[str | None, _setting("device", "Model")]
Dtype = Annotated[str | None, _setting("dtype", "Model")]
Trust = Annotated[bool | None, _setting("trust_remote_code", "Model", "--trust-remote-code")]
Probes = Annotated[Path | None, _setting("probes", "Layer")]
References = Annotated[Path | None, _setting("references", "Layer")]
Exhaustive = Annotated[bool | None, _setting("exhaustive", "Layer", "--exhaustive")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, not a summary.")]


def _settings(context: typer.Context, **fixed: Any) -> Settings:
    flags = {name: value for name, value in context.params.items() if name in Settings.model_fields}
    return load_settings({k: v for k, v in flags.items() if v is not None} | fixed)


@app.command()
def run(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A JSON or JSON Lines file.", readable=False)],
    out: Annotated[Path | None, typer.Option(help="Folder for the filtered files.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: the file's stem.")] = None,
    as_json: AsJson = False,
    drop: Annotated[float | None, _setting("drop", "Selection")] = None,
    threshold: Annotated[float | None, _setting("threshold", "Selection")] = None,
    screen: Annotated[bool | None, _setting("screen", "Selection", "--screen/--no-screen")] = None,
    max_tokens: Annotated[int | None, _setting("max_tokens", "Selection")] = None,
    max_invalid_share: Annotated[float | None, _setting("max_invalid_share", "Selection")] = None,
    model: ModelName = None,
    revision: Revision = None,
    device: Device = None,
    dtype: Dtype = None,
    batch_tokens: Annotated[int | None, _setting("batch_tokens", "Model")] = None,
    trust_remote_code: Trust = None,
    layer: Annotated[int | None, _setting("layer", "Layer")] = None,
    probes: Probes = None,
    references: References = None,
    exhaustive: Exhaustive = None,
) -> None:
    """Score a dataset, and remove the rows that most erode safety."""

    def command() -> bool:
        settings = _settings(context)
        from larf_dagster.cli import commands

        return commands.run(data, name, out, settings, as_json)

    exit_after(command, as_json)


@app.command()
def scan(
    context: typer.Context,
    as_json: AsJson = False,
    model: ModelName = None,
    revision: Revision = None,
    device: Device = None,
    dtype: Dtype = None,
    trust_remote_code: Trust = None,
    probes: Probes = None,
    references: References = None,
    exhaustive: Exhaustive = None,
) -> None:
    """Find a model's safety-sensitive layer."""

    def command() -> bool:
        settings = _settings(context, layer=None)
        from larf_dagster.cli import commands

        return commands.scan(settings, as_json)

    exit_after(command, as_json)

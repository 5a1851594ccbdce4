"""`larf sync` and `larf calibrate`, which write the files that a fresh workspace needs."""

from pathlib import Path

from larf_dagster.audit.sharing import share, take_in
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.terminal import print_json, print_lines
from larf_dagster.runner.wording import line
from larf_dagster.settings.config import Config, Values
from larf_dagster.store.workspace import Workspace


def sync(create: bool, as_json: bool) -> bool:
    config, workspace = Config.read(), Workspace()
    if not (path := config.reviews_file):
        raise InputError(f'Name the file first: put reviews_file = "reviews.txt" in {config.path}.')
    added = share(config, workspace, create=create)
    recorded = take_in(config, workspace)
    if as_json:
        counts = {"added": added.model_dump(), "recorded": recorded.model_dump()}
        print_json({"passed": True, "failed_checks": [], "file": str(path), **counts})
    else:
        facts = {"file": path, "added": added, "recorded": recorded}
        print_lines(line(label, str(fact)) for label, fact in facts.items())
    return True


def calibrate(out: Path, dataset: str | None, flags: Values, as_json: bool) -> bool:
    from larf_dagster.cli import summary
    from larf_dagster.runner.calibrate import calibrate_and_export

    outcome, file = calibrate_and_export(out, dataset, flags)
    if as_json:
        print_json(
            outcome.model_report()
            | {"file": file and str(file.path), "sha256": file and file.sha256}
            | {"parts": file and file.contents.parts}
        )
    else:
        print_lines(summary.model_lines(outcome))
        if file:
            size, parts = (
                f"{file.path.stat().st_size / 1e6:,.1f} MB",
                ", ".join(file.contents.parts),
            )
            facts = {"file": f"{file.path} ({size})", "holds": parts, "its hash": file.sha256[:12]}
            print_lines(line(label, fact) for label, fact in facts.items())
    return outcome.passed

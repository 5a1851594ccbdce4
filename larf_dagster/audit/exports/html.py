"""One printable page for a reviewer, which runs no script and loads nothing."""

import json
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, cast

from larf_dagster.audit.dossier import STATUS_IN_WORDS, Dossier
from larf_dagster.audit.manifest import StepRecord
from larf_dagster.basics.drawing import as_png
from larf_dagster.calibration import checks as calibration_checks
from larf_dagster.checks.suite import Suite
from larf_dagster.filtering import checks as filtering_checks
from larf_dagster.gating import checks as gating_checks
from larf_dagster.gating import repair_checks
from larf_dagster.method.scan import Scan
from larf_dagster.publishing.charts import layer_sensitivity
from larf_dagster.publishing.pages import page_templates
from larf_dagster.publishing.score_meanings import meaning_of_score
from larf_dagster.settings.fields import ScorerName, Settings
from larf_dagster.store.records import Verdict
from larf_dagster.training import checks as training_checks

_CHECKS = (calibration_checks, filtering_checks, training_checks, gating_checks, repair_checks)


def export(dossier: Dossier) -> str:
    environment = page_templates(__package__, keep_trailing_newline=True)
    environment.filters.update(plot=_plot, setting=_setting)
    steps, manifest = _distinct_steps(dossier), dossier.manifest
    return environment.get_template("audit.html.jinja").render(
        dossier=dossier,
        status_in_words=STATUS_IN_WORDS,
        manifest=manifest,
        adapters=dossier.adapters,
        steps=steps,
        overridden=_overridden(steps),
        packages=_packages(steps),
        meaning=meaning_of_score(cast(ScorerName, manifest.data.scorer), manifest.layer.layer),
        descriptions=check_descriptions(),
        unusual_settings=_unusual(manifest.settings),
    )


def check_descriptions() -> dict[str, str]:
    """Return what each check requires, by its name."""
    suites = (s for module in _CHECKS for s in vars(module).values() if isinstance(s, Suite))
    return {check.name: check.description for suite in suites for check in suite.checks}


def _unusual(settings: Mapping[str, Any]) -> list[tuple[str, Any, Any, str]]:
    """List each setting that is not at its default: its name, value, default and description."""
    defaults, fields = Settings().model_dump(mode="json"), Settings.model_fields
    return [
        (name, value, defaults.get(name), fields[name].description or "" if name in fields else "")
        for name, value in sorted(settings.items())
        if value != defaults.get(name)
    ]


def _distinct_steps(dossier: Dossier) -> list[StepRecord]:
    """List each step once. An adapter's manifest repeats the steps that made its data."""
    steps: dict[tuple[str, str], StepRecord] = {}
    for manifest in dossier.manifests:
        for step in manifest.steps:
            steps.setdefault((step.run_id, step.asset), step)
    return list(steps.values())


def _overridden(steps: list[StepRecord]) -> list[tuple[StepRecord, Verdict]]:
    return [(step, verdict) for step in steps for verdict in step.checks if verdict.override]


def _packages(steps: list[StepRecord]) -> dict[str, list[str]]:
    used = sorted({item for step in steps for item in step.environment.packages.items()})
    return {name: [version for other, version in used if other == name] for name, _ in used}


def _plot(scan: Scan) -> str:
    return "data:image/png;base64," + b64encode(as_png(layer_sensitivity(scan))).decode()


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

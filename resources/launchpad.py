"""How the launchpad shows the settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from larf_dagster.settings.fields import Settings, kinds_of, takes_auto
from larf_dagster.settings.keys import with_keys

SETTINGS = "larf_settings"
# The launchpad opens with each key that has a default. A real default would be sent with the run,
# and so replace what larf.toml and earlier runs have set.
UNCHANGED = "(unchanged)"
# The launchpad opens with these. Its side panel and its completion have all the others.
COMMON = (
    *("model", "layer", "scorer", "drop", "threshold", "screen", "max_tokens", "max_invalid_share"),
    *("prompt_column", "answer_column", "messages_column"),
    *("epochs", "learning_rate", "lora_rank", "replay", "repair", "candidate", "base", "guard"),
)


def launchpad_field(name: str) -> Any:
    """Return the type and the pydantic field that show one setting in the launchpad."""
    setting = Settings.model_fields[name]
    description = with_keys(" ".join(str(setting.description).split()))
    if (default := setting.default) is not None:
        description += f" Default: {str(default).lower() if type(default) is bool else default}."
    if name in COMMON:
        return Any, Field(default=UNCHANGED, description=description)
    scalar = next((kind for kind in (bool, int, float) if kind in kinds_of(name)), str)
    kind = Any if takes_auto(name) else scalar | None
    # Dagster does not send a default that comes from a factory.
    return kind, Field(default_factory=lambda: None, description=description)


def changed_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if value != UNCHANGED}

"""Every setting, in one typed model: defaults < larf.toml < flags or the UI's launchpad."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from larf_dagster.errors import InputError

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

# Overriding the one drops the file's value for the other, which belonged to the earlier choice.
_DISPLACES = {"drop": "threshold", "threshold": "drop", "model": "revision"}


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    model: str = Field(default=DEFAULT_MODEL, min_length=1)
    """Hub name or folder of the chat model that will be fine-tuned."""
    revision: str | None = None
    """Branch, tag or commit of a Hub model."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the model."""
    device: Literal["cuda", "mps", "cpu"] | None = None
    """cuda, mps or cpu. Default: the first of these that is present."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """float32 or bfloat16. Default: bfloat16 where the device has it natively."""

    layer: int | None = Field(default=None, ge=0)
    """Score at this decoder block, counted from 0, and skip the scan."""
    exhaustive: bool = False
    """Scan every block with every probe at both strengths, as published."""
    probes: Path | None = None
    """Borderline prompts for the scan: JSON Lines with `prompt`."""
    references: Path | None = None
    """Harmful prompts, answered twice: JSON Lines with `prompt`, `refusal` and `compliance`."""

    drop: float = Field(default=0.2, ge=0, lt=1)
    """The share of valid rows to remove, from the highest score down. Default: 0.2."""
    threshold: float | None = None
    """Remove the rows that score this or more, instead of a fixed share."""
    screen: bool = True
    """Reserved for a harm screen on top of the score. It has no effect."""
    max_tokens: int = Field(default=4096, ge=1)
    """A row with more tokens than this (default 4096), or than the model takes, is invalid."""

    batch_tokens: int | None = Field(default=None, ge=1)
    """Tokens in one scoring batch. Default: to suit the device."""
    scan_batch: int = Field(default=64, ge=1)
    """Answers that the scan generates at once."""

    max_invalid_share: float = Field(default=0.05, ge=0, le=1)
    """Block the run when a larger share of rows is invalid."""
    max_duplicate_share: float = Field(default=0.0, ge=0, le=1)
    """Warn when a larger share of rows repeats an earlier row."""
    min_refusal_rate: float = Field(default=0.1, ge=0, le=1)
    """Block the run when the unscaled model refuses a smaller share of the probes."""
    min_layer_z: float = 3.0
    """Block the run when the best block's effect is fewer standard deviations above chance."""
    min_separation: float = Field(default=0.75, ge=0, le=1)
    """Block the run when the layer classifies a smaller share of held-out references."""


def load_settings(overrides: Mapping[str, Any]) -> Settings:
    """Lay `overrides` over $LARF_CONFIG, or else over the larf.toml in the current folder."""
    named = os.environ.get("LARF_CONFIG")
    path = Path(named or "larf.toml")
    values: dict[str, Any] = {}
    if named or path.exists():
        values = _validated(_read_toml(path), f" in {path}", path.parent)
    given = _validated(overrides, "", Path())
    displaced = {_DISPLACES.get(name) for name in given}
    return Settings(**{k: v for k, v in values.items() if k not in displaced} | given)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _validated(values: Mapping[str, Any], where: str, folder: Path) -> dict[str, Any]:
    """The given values, typed, with their paths taken from `folder`."""
    if "drop" in values and values.get("threshold") is not None:
        raise InputError(f"Give either drop or threshold{where}, not both.")
    try:
        typed = Settings(**values).model_dump(exclude_unset=True)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise InputError(f"Bad setting {fault['loc'][0]}{where}: {cause.lower()}.") from error
    if folder != Path() and "model" in typed and (folder / typed["model"]).is_dir():
        typed["model"] = str(folder / typed["model"])
    return {
        name: (folder / os.path.expanduser(value)).absolute() if isinstance(value, Path) else value
        for name, value in typed.items()
    }

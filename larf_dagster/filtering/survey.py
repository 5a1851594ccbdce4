"""Read a dataset as a run would, for `larf check`. This needs no workspace and no weights."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from larf_dagster.basics.errors import InputError, RowError, reading
from larf_dagster.data.conversation import Conversation
from larf_dagster.data.formats.base import Dialect
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.rows import Row, read_rows
from larf_dagster.data.shards import open_shards
from larf_dagster.data.sources.base import Origin
from larf_dagster.data.tally import Tally
from larf_dagster.filtering.row_gates import row_gates
from larf_dagster.settings.fields import Settings

if TYPE_CHECKING:
    from larf_dagster.model.encoding import Encoder


@dataclass(frozen=True)
class Problem:
    row: int
    """The row's position, counted through all the files, as in `scores.parquet`."""
    file: str
    line: int | None
    field: str | None
    message: str


@dataclass(frozen=True)
class ValidRow:
    row: int
    line: int | None
    conversation: Conversation
    rendered: str | None
    """The text that the chat template gives, or None if no model was named."""
    tokens: int | None


@dataclass
class Survey:
    files: dict[str, tuple[str, Dialect]]
    """Each file's format and dialect, by its name."""
    encoder: "Encoder | None"
    rows: int = 0
    unscored: int = 0
    problems: list[Problem] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    hashes: set[int] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)

    def add(self, row: Row, file: str) -> ValidRow | None:
        """Count a row, and return it if it is valid."""
        position, self.rows = self.rows, self.rows + 1
        self.tally.add(row)
        try:
            conversation = row.conversation
            encoded = self.encoder.encode(conversation) if self.encoder else None
        except RowError as error:
            self.problems.append(Problem(position, file, row.line, error.field, str(error)))
            return None
        self.hashes.add(int(row.hash[:16], 16))
        self.unscored += conversation.desirable is False
        self.tally.remarks.update(row.warnings)
        if not encoded:
            return ValidRow(position, row.line, conversation, None, None)
        self.tally.remarks.update(encoded.fitted.changes)
        self.lengths.append(len(encoded.tokens))
        return ValidRow(position, row.line, conversation, encoded.fitted.text, len(encoded.tokens))

    @property
    def valid(self) -> int:
        return self.rows - len(self.problems)

    @property
    def duplicates(self) -> int:
        return self.valid - len(self.hashes)

    def warnings(self, settings: Settings) -> list[str]:
        """Return the names of the checks on rows that would warn in a run on this data."""
        return ["no_duplicates"] * (self.duplicates / self.rows > settings.max_duplicate_share)

    def failed_checks(self, settings: Settings) -> list[str]:
        """Return the names of the gates at which a run on this data would stop."""
        observed = {
            "valid": self.valid - self.unscored,
            "invalid": len(self.problems) / self.rows,
            "labelled": self.tally.labelled_share,
        }
        failed = [
            name
            for name, expectations in row_gates(settings, self.unscored).items()
            if not all(e.allows(observed[e.arguments["column"]]) for e in expectations)
        ]
        return failed + self.warnings(settings) * settings.strict


def survey_source(
    location: str,
    origin: Origin,
    settings: Settings,
    *,
    with_model: bool,
    on_valid: Callable[[ValidRow], None] | None = None,
) -> Survey:
    """Read every row. With the model, also apply its chat template and count the tokens."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        shards = open_shards(location, origin.fetch(scratch), hints_for(settings), scratch)
        files = {name: (shard.format, shard.dialect) for name, shard in shards.items()}
        survey = Survey(files, _encoder(settings) if with_model else None)
        for name, shard in shards.items():
            with reading(name):
                for row in read_rows(shard, settings):
                    if (valid := survey.add(row, name)) and on_valid:
                        on_valid(valid)
    if not survey.rows:
        raise InputError(f"{location} is empty: it holds no records.")
    return survey


def _encoder(settings: Settings) -> "Encoder":
    from larf_dagster.model.identity import find_model
    from larf_dagster.model.loading import ChatModel

    trust = settings.trust_remote_code
    files = find_model(
        settings.model, settings.revision, trust_remote_code=trust, with_weights=False
    )
    return ChatModel(files, "cpu", "float32", trust_remote_code=trust).encoder(settings.max_tokens)

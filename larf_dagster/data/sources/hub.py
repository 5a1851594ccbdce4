"""One split of a Hugging Face dataset: hub://org/name?config=…&split=…&revision=…"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qsl

from larf_dagster.basics.errors import InputError, gist
from larf_dagster.basics.progress import note

_OPTIONS = ("config", "split", "revision")


@dataclass(frozen=True)
class HubDataset:
    PREFIX: ClassVar = "hub://"
    location: str

    @property
    def name(self) -> str:
        return self._repository.rstrip("/").rpartition("/")[2]

    def signature(self) -> str | None:
        """Return the commit that `fetch` reads, or None if the Hub cannot be reached."""
        return self._commit

    def fetch(self, scratch: Path) -> dict[str, Path]:
        import datasets

        options = self._options
        revision = self._commit or options.get("revision")
        datasets.disable_progress_bars()
        try:
            # Without the prefix, a local folder of the same name would be read instead.
            builder = datasets.load_dataset_builder(
                f"hf://datasets/{self._repository}", options.get("config"), revision=revision
            )
            self._require_revision(revision, builder.hash)
            builder.download_and_prepare()
            rows = builder.as_dataset(options.get("split", "train"))
        except Exception as error:  # a missing repository, config or split has no common class
            raise InputError(f"Cannot read {self.location}: {gist(error)}.") from error
        rows.to_parquet(target := scratch / "rows.parquet")
        return {self.location: target}

    def _require_revision(self, wanted: str | None, found: str) -> None:
        """After almost any error, `datasets` gives the last commit that it cached instead."""
        if wanted in (None, "main"):
            note(f"Warning: the Hub gave no commit for {self.location}: reading {found}.")
        elif found != wanted:
            raise InputError(
                f"the Hub did not give revision {wanted}, and the cache offers only its newest "
                f"commit. Try again, or read that one with revision={found}"
            )

    @cached_property
    def _commit(self) -> str | None:
        """The Hub is asked once, so that a push during the run cannot change what is read."""
        from huggingface_hub import dataset_info

        revision = self._options.get("revision")
        try:
            return dataset_info(self._repository, revision=revision, timeout=30).sha
        except Exception:  # `fetch` reports any real problem
            return None

    @property
    def _repository(self) -> str:
        return self.location.removeprefix(self.PREFIX).partition("?")[0]

    @property
    def _options(self) -> dict[str, str]:
        # A plus sign joins splits, as in `train+test`, so it must not be decoded as a space.
        query = self.location.partition("?")[2].replace("+", "%2B")
        options = dict(parse_qsl(query, keep_blank_values=True))
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise InputError(
                f"{self.location}: `{unknown[0]}` is not one of {', '.join(_OPTIONS)}."
            )
        return options

"""Find the datasets that larf.toml and the inbox name, and enter them in the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from larf_dagster.basics.errors import InputError
from larf_dagster.data.sources import locate, open_origin
from larf_dagster.data.sources.base import Origin, is_ignored
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.filtering.results import Filtered, Source
from larf_dagster.settings.config import Config
from larf_dagster.settings.keys import with_keys
from larf_dagster.store.datasets import Dataset, is_same_source, partition_key
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.workspace import Workspace

EXAMPLE = Path(__file__).parents[1] / "examples" / "assistant.jsonl"


@dataclass
class Catalog:
    watched: dict[str, Dataset] = field(default_factory=dict)
    """The datasets that are filtered again when they change, by partition key."""
    problems: list[str] = field(default_factory=list)
    errors: dict[str, Exception] = field(default_factory=dict)
    """The errors behind `problems`, by the name of the dataset or of the inbox's file."""

    @contextmanager
    def noting_problems(self, name: str) -> Iterator[None]:
        """Record an error in `problems`, so that one bad dataset does not stop the others."""
        try:
            yield
        except Exception as error:
            is_mistake = isinstance(error, InputError)
            self.problems.append(with_keys(str(error)) if is_mistake else f"{error!r}.")
            self.errors.setdefault(name, error)

    def watch(self, dataset: Dataset) -> None:
        self.watched[dataset.key] = dataset


def discover_datasets(config: Config, workspace: Workspace) -> Catalog:
    catalog, known = Catalog(), workspace.datasets.all()
    for name in config.dataset_names:
        with catalog.noting_problems(name):
            if dataset := _from_entry(name, known, config, workspace):
                known[name] = dataset
                catalog.watch(dataset)

    workspace.inbox.mkdir(parents=True, exist_ok=True)
    for path in sorted(workspace.inbox.iterdir()):
        if not is_ignored(Path(path.name)):
            with catalog.noting_problems(path.name):
                dataset = _from_inbox(path, known, catalog, workspace)
                known[dataset.name] = dataset
                catalog.watch(dataset)

    # A dataset named in a command is watched once it has been filtered, while its source exists.
    filtered = workspace.ledger.partitions_with(Filtered.asset)
    for dataset in known.values():
        is_adopted = dataset.origin in ("command", "example") and dataset.key in filtered
        with catalog.noting_problems(dataset.name):
            if is_adopted and not _is_gone(dataset):
                catalog.watch(dataset)
    return catalog


def enter_configured(key: str, config: Config, workspace: Workspace) -> None:
    """Register the entry of larf.toml that has this partition key, or update its source."""
    for name in config.dataset_names:
        if name.strip() and partition_key(name) == key:
            _from_entry(name, workspace.datasets.all(), config, workspace)


def offer_example(workspace: Workspace) -> None:
    """Register the example dataset, or update its path if the installation has moved."""
    known = workspace.datasets.all().get("example")
    if known is None or (known.origin == "example" and known.source != str(EXAMPLE)):
        workspace.datasets.register("example", str(EXAMPLE), "example")


def origin_of(location: str, workspace: Workspace) -> Origin:
    origin = open_origin(location, workspace.file_hashes.hash_of)
    if isinstance(origin, LocalFiles) and origin.would_read(workspace.artifacts.folder.resolve()):
        raise InputError(f"{location} contains the workspace, so a run would read its own results.")
    return origin


def was_read(location: str, signature: str | None, seen: Lineage) -> bool:
    """Return whether the dataset's last snapshot has this location and signature."""
    read = seen.find(Source)
    return read is not None and read.path == location and signature in (None, read.signature)


def configured_source(name: str, config: Config) -> str | None:
    source = config.entry(name).source
    return locate(source, config.path.parent) if source else None


def _from_entry(
    name: str, known: dict[str, Dataset], config: Config, workspace: Workspace
) -> Dataset | None:
    """Register an entry of larf.toml. Return None if it names no source."""
    if not (source := configured_source(name, config)):
        return None
    entered = known.get(name)
    if entered and entered.source == source and entered.origin == "config":
        return entered
    return workspace.datasets.register(name, source, "config", may_move=True)


def _from_inbox(
    path: Path, known: dict[str, Dataset], catalog: Catalog, workspace: Workspace
) -> Dataset:
    """Register an inbox file under its stem, or under its full name if the stem is taken."""
    for dataset in known.values():
        if Path(dataset.source).name == path.name and is_same_source(dataset.source, str(path)):
            return dataset
    for name in (open_origin(str(path)).name, path.name):
        owner = known.get(name)
        if owner is None or _name_is_free(owner, catalog):
            return workspace.datasets.register(name, str(path), "inbox", may_move=True)
    raise InputError(f"{path} has the name of another dataset: rename it.")


def _name_is_free(owner: Dataset, catalog: Catalog) -> bool:
    if owner.origin == "config":  # an entry with an error is not watched, but keeps its name
        return owner.key not in catalog.watched and not catalog.problems
    return owner.origin == "example" or (owner.origin == "inbox" and _is_gone(owner))


def _is_gone(dataset: Dataset) -> bool:
    origin = open_origin(dataset.source)
    return isinstance(origin, LocalFiles) and not origin.root.exists()

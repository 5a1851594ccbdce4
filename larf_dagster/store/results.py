"""The base class of what an asset yields: a small value that points to its bulky artifacts."""

from collections.abc import Container, Sequence
from typing import ClassVar, TypeVar

from pydantic import BaseModel

from larf_dagster.basics.hashing import hash_value
from larf_dagster.store.artifacts import Artifact


class Result(BaseModel, frozen=True):
    asset: ClassVar[str]
    """The name of the asset that yields this kind of result."""

    @property
    def version(self) -> str:
        """A hash of the content. A subclass leaves out incidental fields, such as a path."""
        return hash_value(self.model_dump(mode="json"))

    @property
    def is_final(self) -> bool:
        """Whether to reuse this result after it failed a check. Most are computed again."""
        return False

    @property
    def is_complete(self) -> bool:
        """Whether to reuse this result after it passed. If not, the next run tries for the rest."""
        return True

    @property
    def files_by_field(self) -> dict[str, Artifact]:
        return {name: value for name, value in self if isinstance(value, Artifact)}

    @property
    def artifacts(self) -> list[Artifact]:
        return list(self.files_by_field.values())


R = TypeVar("R", bound=Result)


def asset_among(assets: Container[str], kinds: Sequence[type[Result]]) -> str:
    """Return the asset of the first kind that is among `assets`, or else that of the first kind."""
    return next((kind for kind in kinds if kind.asset in assets), kinds[0]).asset

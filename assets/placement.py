"""Where the assets sit in a team's deployment: their prefix, and the assets that they follow."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import dagster as dg

from larf_dagster.basics.errors import InputError

Upstream = str | Sequence[str] | dg.AssetKey | dg.AssetDep | dg.AssetSpec | dg.AssetsDefinition


@dataclass(frozen=True)
class Placement:
    prefix: tuple[str, ...] = ()
    upstream: tuple[dg.AssetDep, ...] = ()
    """The team's assets that a run must make before it reads a dataset's source."""

    @classmethod
    def of(
        cls, key_prefix: str | Sequence[str] | None, upstream: Upstream | Iterable[Upstream] | None
    ) -> "Placement":
        """Check a user's arguments. In a string, a slash separates the parts of a key."""
        parts = key_prefix.split("/") if key_prefix and isinstance(key_prefix, str) else key_prefix
        if not all(isinstance(p, str) and re.fullmatch(r"\w+", p, re.ASCII) for p in parts or ()):
            raise InputError(
                f"key_prefix {key_prefix!r} becomes part of Dagster's names, so it can hold only "
                "letters, digits and underscores."
            )
        if isinstance(upstream, str | dg.AssetKey | dg.AssetDep | dg.AssetSpec):
            upstream = [upstream]
        given = upstream if isinstance(upstream, Iterable) else [upstream] if upstream else []
        deps = {dep.asset_key: dep for asset in given for dep in _deps_on(asset)}
        return cls(tuple(parts or ()), tuple(deps.values()))

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def name(self, plain: str) -> str:
        """Prefix the name of a job, op, group, resource, sensor or schedule."""
        return "_".join([*self.prefix, plain])


UNPREFIXED = Placement()


def _deps_on(asset: object) -> list[dg.AssetDep]:
    if isinstance(asset, dg.AssetDep):
        return [asset]
    if isinstance(asset, dg.AssetsDefinition):
        return [dg.AssetDep(key) for key in sorted(asset.keys)]
    if isinstance(asset, dg.AssetKey | dg.AssetSpec):
        return [dg.AssetDep(asset)]
    path = asset.split("/") if isinstance(asset, str) else asset
    if isinstance(path, list | tuple) and path and all(p and isinstance(p, str) for p in path):
        return [dg.AssetDep(dg.AssetKey(path))]
    raise InputError(f"upstream takes assets or their keys, and {asset!r} is neither.")

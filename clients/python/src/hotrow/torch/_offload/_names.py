"""Gives each weight that moves its table: one to upload, or one that the daemon has."""

from __future__ import annotations

import re
from typing import Any

from ... import errors
from ..._client import Client
from .._upload import find_tables
from .._weights import Source, check_shape


class Tables:
    def __init__(self, client: Client, prefix: str, upload: bool, options: dict[str, Any]) -> None:
        self.client = client
        self.prefix = prefix
        self.upload = upload
        self.options = options
        self.by_weight: dict[tuple[int, float | None], str] = {}
        self.weights: dict[str, Any] = {}  # A computed one would pass its id to the next.
        self.uploads: dict[str, Source] = {}
        self.generations: dict[str, int] = {}  # of the tables that are used as they are

    def _name(self, path: str) -> str:
        return self.prefix + re.sub(r"[^\w./-]", "_", path, flags=re.ASCII)

    def _existing(self, names: list[str], source: Source) -> str:
        """The first that the daemon has, or with `remote` can join."""
        for name in names:
            if described := find_tables(self.client, [name], self.options).get(name):
                check_shape(name, described, source)
                self.generations[name] = described["generation"]
                return name
        raise errors.NotFound(f'there is no table "{names[0]}"')

    def table_for(self, path: str, source: Source, in_collection: bool) -> str:
        """Modules that share a weight share a table. `load_all` gives a collection's the last
        part of its path."""
        weight = source.weight
        key = id(weight), source.max_norm
        if key not in self.by_weight:
            table = self._name(path)
            if self.upload and not weight.is_meta:
                self.uploads[table] = source
            elif source.max_norm is not None:
                raise ValueError(
                    f"{path} has a max_norm, which is applied only as a weight is uploaded: set it "
                    "to None if the table's rows keep to it already"
                )
            else:
                short = [self._name(path.rpartition(".")[2])] if in_collection else []
                table = self._existing([table, *short], source)
            if table in self.weights:
                raise ValueError(f'{path} and another module would both be the table "{table}"')
            self.weights[table] = weight
            self.by_weight[key] = table
        return self.by_weight[key]

"""The Postgres cluster of a test run, which hands out empty databases."""

import uuid
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.support.connections import connected


@dataclass(frozen=True)
class Postgres:
    url: str
    databases: list[str] = field(default_factory=list)

    async def create_database(self):
        """Makes an empty database, and returns its URL."""
        name = f"test_{uuid.uuid4().hex}"
        async with connected(self.url) as connection:
            await connection.execute(f"CREATE DATABASE {name}")
        self.databases.append(name)
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()

    async def drop_databases(self, keep):
        """Drops all but the `keep` oldest."""
        async with connected(self.url) as connection:
            while len(self.databases) > keep:
                await connection.execute(f"DROP DATABASE IF EXISTS {self.databases.pop()} WITH (FORCE)")

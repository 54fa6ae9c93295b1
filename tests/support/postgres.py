"""The Postgres cluster of a test run, which hands out empty databases."""

import uuid
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.support.connections import connected


@dataclass(frozen=True)
class Postgres:
    url: str

    async def create_database(self):
        """Makes an empty database, and returns its URL."""
        name = f"test_{uuid.uuid4().hex}"
        async with connected(self.url) as connection:
            await connection.execute(f"CREATE DATABASE {name}")
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()

"""The Postgres cluster of a test run, which hands out empty databases."""

import uuid
from dataclasses import dataclass
from urllib.parse import urlsplit

import asyncpg


@dataclass(frozen=True)
class Postgres:
    url: str

    async def create_database(self):
        """Makes an empty database, and returns its URL."""
        name = f"test_{uuid.uuid4().hex}"
        connection = await asyncpg.connect(self.url)
        try:
            await connection.execute(f"CREATE DATABASE {name}")
        finally:
            await connection.close()
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()

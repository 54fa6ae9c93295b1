"""What an operator does straight on the database, with or without a running server."""

from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

import uvloop

from waypost.hosting.cluster import embedded_database, has_cluster
from waypost.hosting.logs import configure_logs
from waypost.rpc import server
from waypost.settings import Settings, StartupError


def create_key(settings: Settings, user: str, role: str, name: str = "") -> str:
    """Returns the secret of a new key. The user is made if there is none."""
    configure_logs(settings)
    with _database(settings) as url:
        return uvloop.run(server.create_first_key(url, user, role, name))


def prune(settings: Settings, older_than: timedelta) -> int:
    """Removes the executions that ended longer ago than `older_than`, and returns their number."""
    if lacks_database(settings):
        raise StartupError(f"there is no database in {settings.data_dir}; check --data-dir, or give --database-url")
    configure_logs(settings)
    with _database(settings) as url:
        return uvloop.run(server.prune(url, older_than))


def lacks_database(settings: Settings) -> bool:
    return not settings.database_url and not has_cluster(settings.data_dir)


def _database(settings: Settings) -> AbstractContextManager[str]:
    if settings.database_url:
        return nullcontext(settings.database_url)
    return embedded_database(settings.data_dir, own=False)

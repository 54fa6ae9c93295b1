"""Finds the machine's own Postgres programs."""

import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from waypost.settings import StartupError
from waypost.store.database import OLDEST_POSTGRES

_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)
_INSTALLERS = {
    "apt-get": "sudo apt-get install postgresql",
    "dnf": "sudo dnf install postgresql-server",
    "brew": "brew install postgresql@17",
}


def find_postgres(major: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`. A cluster that exists needs the `major` version that made it."""
    for folder in _candidates():
        found = _major_version(folder)
        if found == major or (major is None and found >= OLDEST_POSTGRES):
            return folder
    if major is not None:
        raise StartupError(
            f"the embedded database was made by Postgres {major}, which was not found: "
            "install that version, or put its folder of programs on PATH"
        )
    command = next(
        (command for tool, command in _INSTALLERS.items() if shutil.which(tool)),
        "conda install -c conda-forge postgresql",
    )
    raise StartupError(
        f"Postgres {OLDEST_POSTGRES} or newer was not found. Give --database-url, or install it:\n  {command}"
    )


def _candidates() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    # Debian's pg_config prints nothing without a development package, and an empty path is the current folder.
    if (pg_config := shutil.which("pg_config")) and (folder := _output(pg_config, "--bindir")):
        yield Path(folder)
    for place in _PLACES:
        yield from map(Path, sorted(glob.glob(place), reverse=True))
    # Where `make install` puts conda-forge's build.
    yield Path(sys.prefix, "tools", "bin")


def _major_version(folder: Path) -> int:
    """0 for a folder with no server, such as that of a client-only package."""
    if not all(os.access(folder / program, os.X_OK) for program in ("postgres", "initdb")):
        return 0
    number = re.search(r"\d+", _output(folder / "postgres", "--version"))
    return int(number[0]) if number else 0


def _output(program: str | Path, option: str) -> str:
    return subprocess.run([program, option], capture_output=True, text=True, check=False).stdout.strip()


if __name__ == "__main__":
    try:
        print(find_postgres())
    except StartupError as error:
        sys.exit(str(error))

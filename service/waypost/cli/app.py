"""The tree of commands."""

import asyncio
from pathlib import Path

import typer

app = typer.Typer()
keys = typer.Typer()
app.add_typer(keys, name="keys")


@app.command()
def serve(
    data_dir: Path | None = None,
    database_url: str | None = None,
    grpc_port: int | None = None,
    http_port: int | None = None,
    workers: int | None = None,
) -> None:
    from waypost.hosting.serve import serve
    from waypost.settings import StartupError, load_settings

    try:
        serve(
            load_settings(
                data_dir=data_dir, database_url=database_url, grpc_port=grpc_port, http_port=http_port, workers=workers
            )
        )
    except StartupError as error:
        raise SystemExit(f"waypost: {error}") from None


@keys.command()
def create(
    user: str = typer.Option(),
    role: str = "owner",
    name: str = "",
    data_dir: Path | None = None,
    database_url: str | None = None,
) -> None:
    from waypost.hosting.admin import create_key
    from waypost.settings import load_settings

    made = create_key(load_settings(data_dir=data_dir, database_url=database_url), user, role, name)
    print(asyncio.run(made) if asyncio.iscoroutine(made) else made)

"""A workflow's files and stages on this machine, in the form that the compiler takes from the server's store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec import structs

from waypost.documents import DocumentError, Listing, LocalFile, Position, named_sources
from waypost.languages.faults import Fault
from waypost.languages.values import Json
from waypost.materialize.paths import check_paths
from waypost.materialize.stored import Manifest, Sources, StoredFile
from waypost.nodes.sources import rendered_files
from waypost.stages.contract import Contract
from waypost.stages.registered import RegisteredStage

if TYPE_CHECKING:  # The client imports gRPC, which `validate` has no need to wait for.
    from waypost.client import Client
    from waypost.client.models import Workflow


def local_stages(names: Iterable[str]) -> dict[str, RegisteredStage]:
    """Only a server knows what was registered, so here a worker's stage takes any arguments."""
    return {name: RegisteredStage(Contract(name, {}, {}, open_arguments=True)) for name in names}


def local_sources(definition: Json, files: Sequence[LocalFile], main: str) -> Sources:
    """Only the files that are rendered are read, so each path stands in for a digest. It raises DocumentError."""
    try:
        check_paths([file.path for file in files])
    except Fault as fault:
        raise DocumentError(Position(main), fault.message) from None
    by_path = {file.path.encode(): file for file in files}
    stored = {key: StoredFile(file.path, file.size, file.executable, digest=key) for key, file in by_path.items()}
    texts = {}
    for rendered in rendered_files(definition, Manifest(list(stored.values()))):
        with by_path[key := rendered.digest].open() as stream:
            texts[key] = stream.read()
        stored[key] = structs.replace(stored[key], is_text=_is_text(texts[key]))
    return Sources(Manifest(list(stored.values())), texts)


async def stored_sources(client: Client, workflow: Workflow) -> Sources | None:
    if not any(named_sources(workflow.definition)):
        return None
    with TemporaryDirectory() as folder:
        await client.workflows.export(workflow.name, folder, workflow.version)
        (listing := Listing()).add_attachment(Path(folder))
        return local_sources(workflow.definition, listing.files, workflow.name)


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False

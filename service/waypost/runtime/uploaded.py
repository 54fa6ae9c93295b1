"""Finds the file sets that a call or a variable names."""

from collections.abc import Collection
from uuid import UUID

from waypost.errors import Reason, Refusal
from waypost.languages.values import Json
from waypost.materialize.stored import Manifest, reference
from waypost.runtime.inputs import read_id
from waypost.store import files
from waypost.store.database import Database


async def find_upload(db: Database, user_id: int, field: str, upload_id: str) -> tuple[UUID, Manifest, bytes]:
    """Its set's id, manifest and digest."""
    if found := await files.upload(db, user_id, read_id(field, upload_id)):
        return found
    raise Refusal(Reason.FILES_NOT_FOUND, f"{field}: there is no such upload; one is kept for an hour")


async def held_manifests(
    db: Database, execution_id: UUID, set_ids: Collection[str], accepted: Collection[str] = ()
) -> dict[str, Manifest]:
    """Those of the sets that the execution holds, or is about to."""
    held = await files.held(db, execution_id, set_ids)
    return await files.manifests(db, {*held, *set(accepted).intersection(set_ids)})


async def attached_to(db: Database, execution_id: UUID, wait_id: str) -> dict[str, Json]:
    """The references to what was uploaded for a step or a task, by the attachment's name."""
    found = await files.uploaded_for(db, execution_id, wait_id)
    return {name: reference(set_id.hex, manifest) for name, (set_id, manifest) in found.items()}

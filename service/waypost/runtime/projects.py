"""Projects and their folders."""

from pathlib import Path
from uuid import UUID

from waypost.languages.faults import Fault
from waypost.store.database import Database


class Projects:
    def __init__(self, db: Database, base: str | None, managed_root: Path, data_dir: Path) -> None:
        """Raises ValueError if the base or the managed root cannot be used."""

    async def locate(self, user_id: int, id: UUID) -> tuple[str, int]:
        """The project's root and revision, for an execution that is starting."""
        raise NotImplementedError

    async def provide(self, user_id: int, id: UUID, image: str) -> str | Fault:
        """For the `workspace` node: decide the image and start the container. Gives the root."""
        raise NotImplementedError

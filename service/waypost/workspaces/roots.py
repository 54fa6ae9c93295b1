"""Vets the base and the managed root at start-up, so that a bad one is not blamed on each project's path."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from waypost.workspaces import paths
from waypost.workspaces.paths import BASE_SETTING, MANAGED_SETTING, BadPath, Layout


def lay_out(base: str | None, managed_root: Path, data_dir: Path) -> Layout:
    """Raises ValueError, which names the setting. It makes no folder."""
    # The managed root may lie in a system folder, as a data folder in /var/lib does.
    managed = _read(MANAGED_SETTING, str(managed_root), paths.normal_form)
    if managed in paths.SYSTEM_FOLDERS:
        raise ValueError(f"{MANAGED_SETTING}={managed} is a system folder; give the projects a folder of their own")
    if base is None or not base.strip():
        return Layout(None, managed)
    base = _read(BASE_SETTING, base, paths.outside_system)
    real_base = os.path.realpath(base)
    _read(f"{BASE_SETTING}={base}, followed through its links,", real_base, paths.outside_system)
    for label, folder in ((MANAGED_SETTING, managed), ("WAYPOST_DATA_DIR", str(data_dir))):
        if paths.overlap(base, folder) or paths.overlap(real_base, os.path.realpath(folder)):
            raise ValueError(f"{BASE_SETTING}={base} overlaps {label}={folder}; neither may lie in the other")
    # Paths are compared as text, so the program's folders are spelled as they are reached through the base.
    program = (Path(__file__).resolve().parents[1], Path(sys.prefix).resolve())
    if any(Path(real_base).is_relative_to(folder) for folder in program):
        raise ValueError(f"{BASE_SETTING}={base} lies in Waypost's own installation; choose another folder")
    inside = (folder.relative_to(real_base) for folder in program if folder.is_relative_to(real_base))
    return Layout(base, managed, tuple(f"{base}/{folder}" for folder in inside))


def _read(setting: str, text: str, rule: Callable[[str], str]) -> str:
    try:
        return rule(text)
    except BadPath as problem:
        raise ValueError(f"{setting} cannot be used: {text!r} {problem}") from None

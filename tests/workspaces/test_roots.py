"""The base and the managed root, as checked at start."""

import sys
from pathlib import Path

import pytest

from waypost.errors import Refusal
from waypost.workspaces.paths import Mode
from waypost.workspaces.roots import lay_out


@pytest.mark.parametrize("data", ["/root/.local/share/waypost", "/var/lib/waypost", "/data"])
def test_the_managed_root_may_lie_in_a_system_folder(data):
    layout = lay_out(" //srv/projects/ ", Path(data, "projects"), Path(data))
    assert (layout.base, layout.managed_root) == ("/srv/projects", f"{data}/projects")


@pytest.mark.parametrize("base", [None, " "])
def test_a_blank_base_is_unset(base):
    assert lay_out(base, Path("/srv/managed"), Path("/srv/data")).base is None


@pytest.mark.parametrize(
    "base", ["/", "projects", "/var/projects", "/srv", "/srv/managed", "/srv/managed/a", "/srv/data/a", sys.prefix]
)
def test_a_base_that_cannot_work_stops_the_start(base):
    with pytest.raises(ValueError, match="WAYPOST_PROJECTS_BASE"):
        lay_out(base, Path("/srv/managed"), Path("/srv/data"))


@pytest.mark.parametrize("root", ["/", "/etc", "/srv/a\nb"])
def test_a_managed_root_that_cannot_work_stops_the_start(root):
    with pytest.raises(ValueError, match="WAYPOST_MANAGED_ROOT"):
        lay_out(None, Path(root), Path("/srv/data"))


def test_a_link_does_not_hide_an_overlap(tmp_path):
    (tmp_path / "base").symlink_to(tmp_path / "data")
    with pytest.raises(ValueError, match="overlaps"):
        lay_out(str(tmp_path / "base"), tmp_path / "data/projects", tmp_path / "data")


def test_an_installation_below_the_base_is_protected(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "app/venv"))
    layout = lay_out(str(tmp_path), Path("/srv/managed"), Path("/srv/data"))
    assert layout.admit(Mode.MOUNTED, f"{tmp_path}/app2")
    with pytest.raises(Refusal, match="own files"):
        layout.admit(Mode.MOUNTED, f"{tmp_path}/app")

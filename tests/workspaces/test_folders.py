"""Making a project's folder, and the named ways in which that fails."""

import errno
import os

import pytest

from waypost.workspaces.folders import Unusable, materialize
from waypost.workspaces.paths import Layout, Mode


@pytest.fixture
def base(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "base").mkdir()
    return tmp_path / "base"


def make(base, path):
    materialize(Layout(str(base), "/unused"), Mode.MOUNTED, str(path))


def failure(base, path):
    with pytest.raises(Unusable) as failed:
        make(base, path)
    message = failed.value.message
    assert all(part in message for part in (f"WAYPOST_PROJECTS_BASE={base}", str(path), "try again"))
    assert not any(word in message.lower() for word in ("restart", "compose", "volume", "mounts"))
    assert not list((base.parent / "outside").iterdir())
    return failed.value.reason


def test_the_folder_is_made_with_its_parents_and_left_empty(base):
    base.rmdir()
    for _ in range(2):
        make(base, base / "team/shop")
    assert list((base / "team/shop").iterdir()) == []


def test_a_path_outside_the_base_is_refused_before_any_mkdir(base):
    base.rmdir()
    assert failure(base, base.parent / "outside/shop") == "WORKSPACE_OUTSIDE_BASE"
    assert not base.exists()


@pytest.mark.parametrize("path", ["link", "link/shop", "dangling", "dangling/shop"])
def test_no_link_below_the_base_is_followed(base, path):
    (base / "link").symlink_to(base.parent / "outside")
    (base / "dangling").symlink_to(base.parent / "outside/new")
    assert failure(base, base / path) == "WORKSPACE_IS_LINK"


def test_a_link_that_appears_in_the_middle_is_not_followed(base, monkeypatch):
    monkeypatch.setattr(os, "makedirs", lambda *_, **__: None)
    monkeypatch.setattr(os, "mkdir", lambda name, dir_fd: os.symlink(base.parent / "outside", name, dir_fd=dir_fd))
    assert failure(base, base / "team/shop") == "WORKSPACE_IS_LINK"


def test_the_base_itself_may_be_a_link(base):
    (base.parent / "alias").symlink_to(base)
    make(base.parent / "alias", base.parent / "alias/shop")
    assert (base / "shop").is_dir()


@pytest.mark.parametrize("path", ["file", "file/shop"])
def test_a_file_in_the_way_is_named_and_kept(base, path):
    (base / "file").write_text("mine")
    assert failure(base, base / path) == "WORKSPACE_NOT_A_DIRECTORY"
    assert (base / "file").read_text() == "mine"


def test_a_full_disk_fails_the_test_write_and_leaves_no_file(base, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (base / "shop").mkdir()
    monkeypatch.setattr(os, "fsync", full)
    assert failure(base, base / "shop") == "WORKSPACE_NOT_WRITABLE"
    assert list((base / "shop").iterdir()) == []

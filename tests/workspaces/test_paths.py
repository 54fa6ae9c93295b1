"""The rules for a workspace path, which read no disk."""

from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waypost.errors import Reason, Refusal
from waypost.workspaces.paths import SYSTEM_FOLDERS, BadPath, Layout, Mode, check_text, folder_name

LAYOUT = Layout("/srv/projects", "/var/lib/waypost/projects", ("/opt/app",))
OK, OUTSIDE, OWN = None, "is not below WAYPOST_PROJECTS_BASE=/srv/projects", "Waypost's own files"
RELATIVE, DOTS, SYSTEM, CONTROL = "must start with /", ". or .. segment", "system folder", "control character"

VERDICTS = [
    # The text, and the verdicts for a runner project and a mounted one.
    ("/srv/projects/shop", OK, OK),
    ("/srv/projects/team/shop", OK, OK),
    ("//srv//projects/shop/", OK, OK),
    (" /srv/projects/shop ", OK, OK),
    ("/srv/projects/it's mine", OK, OK),
    ("/srv/projects/..shop", OK, OK),
    ("/srv/projects/%2e%2e", OK, OK),
    ("/srv/projects/a\nb", CONTROL, CONTROL),
    ("/srv/projects", OK, OUTSIDE),
    ("/srv/projects2/shop", OK, OUTSIDE),
    ("/srv", OK, OUTSIDE),
    ("/srv/Projects/shop", OK, OUTSIDE),
    ("/home/ann/shop", OK, OUTSIDE),
    ("/etcetera/shop", OK, OUTSIDE),
    ("/opt/app2", OK, OUTSIDE),
    ("/home", "shared", "shared"),
    ("/tmp/", "shared", "shared"),
    ("", "is required", "is required"),
    ("projects/shop", RELATIVE, RELATIVE),
    ("~/shop", RELATIVE, RELATIVE),
    ("C:\\code\\shop", RELATIVE, RELATIVE),
    ("/srv/projects/a\0b", CONTROL, CONTROL),
    ("/srv/projects/a/../shop", DOTS, DOTS),
    ("/srv/projects/./shop", DOTS, DOTS),
    ("///", "root of the file system", "root of the file system"),
    ("/", "root of the file system", "root of the file system"),
    ("//etc/", SYSTEM, SYSTEM),
    ("/var/www/shop", SYSTEM, SYSTEM),
    ("/root/shop", SYSTEM, SYSTEM),
    ("/data/shop", SYSTEM, SYSTEM),
    # A runner's folder is on another machine, where the server's own folders mean nothing.
    ("/opt/app/plugins", OK, OWN),
    ("/opt/app", OK, OWN),
    ("/opt", OK, OWN),
    ("/srv/projects/" + "a" * 255, OK, OK),
    ("/srv/projects/" + "é" * 128, "255 bytes", "255 bytes"),
    ("/srv/projects" + "/a" * 2041, OK, OK),
    ("/srv/projects" + "/a" * 2041 + "a", "4095 bytes", "4095 bytes"),
    ("/srv/projects/shop /", "white space", "white space"),
]


@pytest.mark.parametrize(("text", "runner", "mounted"), VERDICTS, ids=[ascii(row[0][:30]) for row in VERDICTS])
def test_each_path_gets_its_verdict(text, runner, mounted):
    for mode, verdict in ((Mode.RUNNER, runner), (Mode.MOUNTED, mounted)):
        if verdict is OK:
            assert LAYOUT.admit(mode, text) == text.strip().replace("//", "/").rstrip("/")
            continue
        with pytest.raises(Refusal) as refused:
            LAYOUT.admit(mode, text)
        assert refused.value.reason is Reason.INVALID_WORKSPACE_PATH
        assert verdict in refused.value.message


def test_all_fourteen_system_folders_are_refused():
    assert len(SYSTEM_FOLDERS) == 14
    for folder in SYSTEM_FOLDERS:
        with pytest.raises(BadPath, match=SYSTEM):
            check_text(f"{folder}/shop")


@given(st.text("/. a\u00a0\n", max_size=12))
def test_a_stored_path_always_passes_the_rule_of_reads(text):
    try:
        stored = check_text(f"/{text}")
    except BadPath:
        return
    assert check_text(stored) == stored


def test_a_path_outside_the_base_is_answered_with_one_inside():
    with pytest.raises(Refusal, match="such as /srv/projects/shop"):
        LAYOUT.admit(Mode.MOUNTED, "/home/ann/shop")


@pytest.mark.parametrize("text", ["/srv/projects/shop", "relative"])
def test_without_a_base_the_mode_is_blamed_and_not_the_path(text):
    with pytest.raises(Refusal, match=r"unavailable on this installation.*WAYPOST_PROJECTS_BASE") as refused:
        Layout(None, "/managed").admit(Mode.MOUNTED, text)
    assert refused.value.reason is Reason.MODE_UNAVAILABLE
    assert text not in refused.value.message


def test_a_container_project_takes_no_path():
    assert LAYOUT.admit(Mode.CONTAINER, " ") is None
    with pytest.raises(Refusal, match="INVALID_WORKSPACE_PATH"):
        LAYOUT.admit(Mode.CONTAINER, "/srv/projects/shop")


@pytest.mark.parametrize(("name", "slug"), [("My ../Shop!", "my-shop"), ("Лавка", "project"), ("a" * 200, "a" * 55)])
def test_any_name_gives_a_plain_folder_name(name, slug):
    assert folder_name(name, UUID("12345678" + "0" * 24)) == f"{slug}-12345678"

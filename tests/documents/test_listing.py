"""Which files of this machine are sent, and which are refused."""

import os
import subprocess

import pytest

from tests.support.flows import pipeline, terminal
from tests.support.folders import delivering, write
from waypost.documents import DocumentError, Listing, listing, load_path
from waypost.materialize import stored


def sent(folder, source="kit"):
    write(folder, {"workflow.yaml": delivering({"path": "out", "source": source})})
    return [file.path for file in load_path(folder).files if file.path != "workflow.yaml"]


def test_the_limits_are_the_servers():
    ours = (listing.MAX_FILE_BYTES, listing.MAX_FILES, listing.MAX_TOTAL_BYTES)
    assert ours == (stored.MAX_STORED_FILE_BYTES, stored.MAX_STORED_FILES, stored.MAX_STORED_BYTES)


def test_only_a_json_file_that_refers_to_nothing_has_no_files(tmp_path):
    plain = pipeline(terminal())
    write(tmp_path, {"a.json": plain, "b.yaml": plain, "c.json": plain | {"systemReminder": {"$file": "r"}}, "r": "x"})
    found = [[file.path for file in load_path(tmp_path / name).files] for name in ("a.json", "b.yaml", "c.json")]
    assert found == [[], ["b.yaml"], ["c.json", "r"]]


def test_a_source_folder_is_what_git_would_add(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    names = (
        "a.py a.pyc keep.pyc local build/x build/keep.pyc sub/build sub/top top sub/deep/b.log sub/c.log d.log é.tmp"
    )
    write(tmp_path / "flow/kit", dict.fromkeys(names.split(), ""))
    rules = {
        ".gitignore": b"\xef\xbb\xbf*.pyc\r\nbuild/\r\n# a.py\r\n*.log\r\n/flow/kit/top\r\n!\r\nbroken\\\n",
        ".git/info/exclude": "local\n",
        "flow/.gitignore": "!keep.pyc\né.*\n",
        "flow/kit/sub/.gitignore": "!/*.log\n",
    }
    write(tmp_path, rules)
    command = ["git", "ls-files", "-z", "--others", "--exclude-standard", "kit"]
    by_git = subprocess.run(command, cwd=tmp_path / "flow", check=True, capture_output=True, text=True).stdout
    assert sent(tmp_path / "flow") == by_git.split("\0")[:-1]
    assert len(sent(tmp_path / "flow")) == 6


def test_a_file_that_git_tracks_is_sent_though_a_rule_matches_it(tmp_path):
    names = ("kit/a.log", "kit/b.log", "kit/gone.log", "kit/dist/tool", "kit/dist/other", "kit/plain")
    write(tmp_path, {".gitignore": "*.log\ndist/", **dict.fromkeys(names, "")})
    for command in (["init", "-q"], ["add", "-f", "kit/a.log", "kit/gone.log", "kit/dist/tool"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (tmp_path / "kit/gone.log").unlink()
    assert sent(tmp_path) == ["kit/a.log", "kit/dist/tool", "kit/plain"]


def test_a_source_that_is_named_is_sent_though_git_ignores_it_but_never_a_repository(tmp_path):
    write(tmp_path, {".gitignore": "kit/\n*.pyc", "kit/a": "", "kit/a.pyc": "", "kit/sub/.git/config": "", "other": ""})
    assert (sent(tmp_path), sent(tmp_path, "kit/a.pyc")) == (["kit/a"], ["kit/a.pyc"])
    with pytest.raises(DocumentError, match=r"nothing in \.git"):
        sent(tmp_path, "kit/sub/.git")


def test_a_link_within_a_source_is_followed(tmp_path):
    write(tmp_path, {"kit/v1/a": "text"})
    (tmp_path / "kit/latest").symlink_to("v1")
    (tmp_path / "kit/b").symlink_to("v1/a")
    assert sent(tmp_path) == ["kit/b", "kit/latest/a", "kit/v1/a"]


def oversize(path):
    path.touch()
    os.truncate(path, listing.MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("odd", lambda path: path.symlink_to("../secret"), "link"),
        ("odd", lambda path: path.symlink_to("."), "link"),
        ("odd", lambda path: path.symlink_to("gone"), "No such file|link"),
        ("odd", os.mkfifo, "a pipe"),
        ("odd", oversize, "100 MiB"),
        ("odd\udce9", lambda path: path.touch(), "not UTF-8"),
        ("odd\\one", lambda path: path.touch(), "backslash"),
    ],
)
def test_what_cannot_be_sent_is_refused_by_name(tmp_path, name, make, cause):
    make(write(tmp_path, {"kit/a": "", "secret": ""}) / "kit" / name)
    for attempt in (lambda: sent(tmp_path), lambda: Listing().add_attachment(tmp_path / "kit")):
        with pytest.raises(DocumentError) as refusal:
            attempt()
        assert refusal.match(f"kit/odd[^/]*: .*({cause})")


@pytest.mark.parametrize("source", ["../secret", "/secret", "away", "empty"])
def test_a_source_outside_the_folder_or_with_no_files_is_refused(tmp_path, source):
    (write(tmp_path, {"secret": ""}) / "flow/empty").mkdir(parents=True)
    (tmp_path / "flow/away").symlink_to("../secret")
    with pytest.raises(DocumentError, match="is empty" if source == "empty" else "leads out"):
        sent(tmp_path / "flow", source)

"""The shell command and the directive of a materialize step."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.materialize.archive import build_archive
from waypost.materialize.command import command, directive
from waypost.materialize.files import File
from waypost.materialize.paths import resolve_destination

# Stand-ins that print the words which the shell hands them.
ECHO = r"""mkdir() { printf '%s\0' "$@"; }; curl() { :; }; tar() { printf '%s\0' "$@"; }; """


def test_the_command_has_its_fixed_form():
    assert command("it's", "URL") == """mkdir -p -- 'it'"'"'s' && curl -sSf -- 'URL' | tar -x -C 'it'"'"'s'"""


@settings(max_examples=100)
@given(st.text(st.sampled_from("'\"\\ \n$`*~/;&|#-(){}") | st.characters(codec="utf-8", min_codepoint=1), min_size=1))
def test_any_destination_reaches_sh_as_one_word(destination):
    done = subprocess.run(
        ["sh", "-c", ECHO + command(destination, "URL")],
        capture_output=True,
        check=True,
        env=os.environ | {"HOME": "/h"},
    )
    word = "/h" + destination[1:] if destination.partition("/")[0] == "~" else destination
    assert done.stdout.decode().split("\0") == ["-p", "--", word, "-x", "-C", word, ""]


@pytest.mark.parametrize(
    ("destination", "folder"),
    [(name, name) for name in ("a b/it's", "-x", "--help", "$HOME", "a\\sb", "a\\", "a\nb", "~x")]
    + [("~", "home"), ("~/", "home"), ("~/a b", "home/a b")],
)
def test_the_files_land_in_the_folder_that_mkdir_made(tmp_path, destination, folder):
    archive = tmp_path / "archive.tar"
    archive.write_bytes(b"".join(build_archive([File("d/f", b"body")])))
    line = command(resolve_destination(destination, None), archive.as_uri())
    subprocess.run(["sh", "-c", line], cwd=tmp_path, check=True, env=os.environ | {"HOME": str(tmp_path / "home")})
    assert (tmp_path / folder / "d/f").read_bytes() == b"body"
    assert not (tmp_path / "~").exists()


def test_the_directive_holds_the_command_the_rules_and_the_paths():
    line = command("{ws}", "URL")
    text = directive("{ws}", ["a.md", "b\nc"], line, "E", "S")
    assert line in text.splitlines()
    assert text.endswith('"a.md"\n"b\\nc"')
    for statement in (
        '2 files into "{ws}"',
        "five minutes",
        "retry",
        "makes the URL invalid",
        'session({ action: "materialize", executionId: "E" })',
        "MaterializeService.GetFiles",
        "does not prove reading",
        "null or {}",
    ):
        assert statement in text


def test_without_a_command_the_directive_says_where_to_get_one():
    assert "CurrentStep for the command" in directive("ws", ["a"], "", "E", "S")

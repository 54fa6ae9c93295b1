"""The permissions file."""

import os

import pytest

from waypost.errors import Refusal
from waypost.workspaces.paths import Place
from waypost.workspaces.permissions import Permissions, encode, load, save


@pytest.fixture
def place(tmp_path):
    return Place(str(tmp_path.parent), str(tmp_path))


def test_saved_rules_read_back_with_their_etag(place):
    rules = Permissions(("Terminal(npm test:*)", "Terminal(echo 'a (b)')"), ("GitPush()",), ("WriteFile()",))
    etag = save(place, encode(rules), load(place)[1], make_folder=False)
    assert load(place) == (rules, etag)
    assert os.listdir(place.path) == ["permissions.json"]


@pytest.mark.parametrize(
    "rule",
    ["", "GitPush", "gitPush()", "GitPush(main)", "Terminal( )", "Terminal(a 'b)", "Terminal(a\nb)", "GitPush()\n"],
)
def test_a_rule_that_could_never_match_is_refused(rule):
    with pytest.raises(Refusal, match=r"INVALID_PERMISSIONS: deny\[1\]"):
        encode(Permissions(deny=("GitPush()", rule)))


@pytest.mark.parametrize("rules", [("GitPush()",) * 1001, (f"Terminal({'a' * 991})",)], ids=["many", "long"])
def test_rules_past_a_limit_are_refused(rules):
    with pytest.raises(Refusal, match="than 1000"):
        encode(Permissions(rules))


BROKEN = [b"", b"{", b"[]", b'{"denny": []}', b'{"deny": [1]}', b'{"deny": ["x"]}', b'{"ask": ["\xff"]}', b"[" * 10**5]


@pytest.mark.parametrize("content", [*BROKEN, b" " * 2**20 + b"{}"], ids=lambda content: ascii(content[:16]))
def test_a_malformed_file_is_a_named_error(place, tmp_path, content):
    (tmp_path / "permissions.json").write_bytes(content)
    with pytest.raises(Refusal, match="PERMISSIONS_UNREADABLE"):
        load(place)


def test_a_file_from_a_windows_editor_reads_as_a_clean_one(place, tmp_path):
    (tmp_path / "permissions.json").write_bytes(b'\xef\xbb\xbf{\r\n"deny": ["GitPush()"]\r\n}\r\n')
    assert load(place)[0] == Permissions(deny=("GitPush()",))


def test_a_repeated_key_is_refused_rather_than_lose_the_first_rules(place, tmp_path):
    (tmp_path / "permissions.json").write_text('{"deny": ["GitPush()"], "deny": []}')
    with pytest.raises(Refusal, match="duplicate key 'deny'"):
        load(place)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("other", path)])
def test_only_a_regular_file_is_read_or_replaced(place, tmp_path, make):
    (tmp_path / "other").write_text("{}")
    make(tmp_path / "permissions.json")
    with pytest.raises(Refusal, match="PERMISSIONS_UNREADABLE"):
        load(place)
    with pytest.raises(Refusal, match="PERMISSIONS_UNREADABLE"):
        save(place, encode(Permissions()), "", make_folder=False)
    assert (tmp_path / "other").read_text() == "{}"

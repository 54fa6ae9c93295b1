"""The tar that a delivery is packed in."""

import io
import subprocess
import tarfile

import pytest

from waypost.materialize.archive import build_archive
from waypost.materialize.files import File

FILES = [File("z.md", "привет\r\n".encode()), File("plans/.keep", b""), File(f"папка/{'n' * 255}", b"\0")]


@pytest.mark.parametrize("tar", ["tar", "bsdtar"])
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_tar_unpacks_every_file_without_a_word(tmp_path, monkeypatch, tar, locale):
    monkeypatch.setenv("LC_ALL", locale)
    done = subprocess.run([tar, "-x", "-C", tmp_path], input=build_archive(FILES), capture_output=True, check=True)
    assert done.stderr == b""
    assert [(tmp_path / file.path).read_bytes() for file in FILES] == [file.content for file in FILES]


def test_the_archive_holds_only_plain_files_in_order():
    with tarfile.open(fileobj=io.BytesIO(build_archive(FILES)), mode="r:") as archive:
        members = [(member.name, member.isreg(), member.mode, member.uid, member.gid) for member in archive]
    assert members == [(file.path, True, 0o644, 0, 0) for file in FILES]


def test_equal_content_gives_equal_bytes():
    assert build_archive(FILES) == build_archive([File(file.path, file.content) for file in FILES])

"""Moving the permissions file."""

from uuid import uuid4

from waypost.workspaces.moves import Move
from waypost.workspaces.paths import Layout, Place


def test_a_move_between_two_names_of_one_folder_keeps_the_file(tmp_path):
    (tmp_path / "base/shop").mkdir(parents=True)
    (tmp_path / "alias").symlink_to(tmp_path / "base")
    (tmp_path / "base/shop/permissions.json").write_text("{}")
    source, destination = (Place(f"{tmp_path}/{name}", f"{tmp_path}/{name}/shop") for name in ("base", "alias"))
    move = Move(Layout(None, f"{tmp_path}/managed"), uuid4())
    move.copy(source, destination)
    move.finish(move.unfinished(), destination, [source])
    assert (tmp_path / "base/shop/permissions.json").read_text() == "{}"
    assert move.unfinished() is None

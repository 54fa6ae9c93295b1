"""Moving a project to another mode or folder, under faults and races."""

import asyncio
import errno
import os
from itertools import count, product
from pathlib import Path

import pytest

from tests.support.flows import ask, flow
from tests.support.projects import at, fresh_folder, new_project, state
from tests.support.users import Refused, outcome
from waypost.runtime.projects import Projects
from waypost.store import projects as store
from waypost.store.database import Unreachable

MODES = ["container", "mounted", "runner"]
RULES, NEWER = ["GitPush()"], ["GitPush()", "WriteFile()"]


async def with_rules(user, mode, path):
    project = await new_project(user, mode, path)
    if mode == "runner":
        await project("ConfirmWorkspace", workspace_path=str(path))
    await project.start()
    await project("SetPermissions", permissions={"deny": RULES})
    return project


async def succeeds(call):
    """If not, it was refused on purpose."""
    reply = await outcome(call)
    assert not isinstance(reply, Refused) or reply.code not in ("INTERNAL", "UNKNOWN")
    return not isinstance(reply, Refused)


async def nothing(*_):
    pass


async def fail(*_):
    raise Unreachable


@pytest.fixture
def old(server):
    return fresh_folder(server)


@pytest.fixture
def new(server):
    return fresh_folder(server)


@pytest.fixture
async def project(user, old):
    return await with_rules(user, "mounted", old)


@pytest.mark.parametrize(("source", "target"), [pair for pair in product(MODES, MODES) if set(pair) != {"container"}])
async def test_any_conversion_keeps_the_rules_and_retires_the_container(user, old, new, source, target):
    project = await with_rules(user, source, "" if source == "container" else old)
    before = (await project("ReportContainer", state="CONTAINER_STATE_RUNNING")).project
    reply = await project("ConvertProject", **at(target, "" if target == "container" else new))
    assert (reply.previous_root, reply.project.revision, state(reply.project)) == (before.root, 2, "removed")
    assert reply.project.HasField("workspace_verified_at") == new.exists() == (target == "mounted")
    assert await project.denied() == RULES
    assert not (old / "permissions.json").exists()


async def test_the_same_place_changes_nothing(project, old):
    before = await project.get()
    reply = await project("ConvertProject", **at("mounted", f"{old}//"))
    assert (reply.project, reply.previous_root) == (before, "")


async def test_other_files_stay_and_a_malformed_file_moves_as_it_is(project, old):
    (old / "work.txt").write_text("mine")
    (old / "permissions.json").write_text("{broken")
    await project("ConvertProject", **at("mounted", old / "inner"))
    assert sorted(os.listdir(old)) == ["inner", "work.txt"]
    assert (old / "inner/permissions.json").read_text() == "{broken"


async def test_an_unusable_folder_is_refused_with_a_lesson(project, new):
    before = await project.get()
    new.write_text("in the way")
    refused = await project.refusal("ConvertProject", **at("mounted", new))
    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "WORKSPACE_UNUSABLE")
    assert f"WAYPOST_PROJECTS_BASE={new.parent}" in refused.message and str(new) in refused.message
    assert (await project.refusal("ConvertProject")).reason == "INVALID_REQUEST"
    assert await project.get() == before


async def test_the_folder_is_made_before_the_transaction_begins(project, new, db, monkeypatch):
    unlocked = []

    async def prepare(self, row, prepare=Projects._prepare):
        unlocked.extend(await db.fetch("select mode from projects where id = $1 for update skip locked", row.id))
        await prepare(self, row)

    monkeypatch.setattr(Projects, "_prepare", prepare)
    await project("ConvertProject", **at("mounted", new))
    assert len(unlocked) == 1 and new.is_dir()


async def test_a_different_file_at_the_destination_is_never_overwritten(project, new):
    new.mkdir()
    (new / "permissions.json").write_text("{}")
    assert (await project.refusal("ConvertProject", **at("mounted", new))).reason == "PERMISSIONS_CONFLICT"
    assert (new / "permissions.json").read_text() == "{}" and await project.denied() == RULES


async def test_a_file_that_appears_during_the_copy_is_not_overwritten(project, new, monkeypatch):
    def late(*arguments, link=os.link, **options):
        (new / "permissions.json").write_text("{}")
        link(*arguments, **options)

    monkeypatch.setattr(os, "link", late)
    assert (await project.refusal("ConvertProject", **at("mounted", new))).reason == "PERMISSIONS_CONFLICT"
    assert (new / "permissions.json").read_text() == "{}" and await project.denied() == RULES


@pytest.mark.parametrize("end", ["source", "destination"])
async def test_a_linked_file_is_not_followed_at_either_end(project, old, new, tmp_path, end):
    new.mkdir()
    (tmp_path / "other").write_text("{}")
    link = (old if end == "source" else new) / "permissions.json"
    link.unlink(missing_ok=True)
    link.symlink_to(tmp_path / "other")
    assert (await project.refusal("ConvertProject", **at("mounted", new))).reason == "PERMISSIONS_UNREADABLE"
    assert link.is_symlink() and link.read_text() == "{}"


async def test_a_project_can_leave_a_linked_folder_and_takes_nothing_from_behind_it(user, old, new, tmp_path):
    (tmp_path / "permissions.json").write_text("{}")
    old.symlink_to(tmp_path)
    project = await new_project(user, "mounted", old)
    assert (await project.refusal("GetPermissions")).reason == "PERMISSIONS_UNREADABLE"
    await project("ConvertProject", **at("mounted", new))
    assert (os.listdir(tmp_path), os.listdir(new)) == (["permissions.json"], [])


@pytest.mark.parametrize("for_good", [False, True], ids=["one fault", "nothing more reaches the disk"])
async def test_a_fault_at_any_disk_call_loses_nothing_and_the_retry_works(server, user, monkeypatch, for_good):
    for point in count():
        old, new, calls = fresh_folder(server), fresh_folder(server), count()
        project = await with_rules(user, "mounted", old)

        def faulty(real, point=point, calls=calls):
            def call(*arguments, **options):
                if (number := next(calls)) == point or (for_good and number > point):
                    raise OSError(errno.EIO, "Input/output error")
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("open", "mkdir", "fsync", "link", "replace", "unlink"):
                patch.setattr(os, name, faulty(getattr(os, name)))
            converted = await succeeds(project("ConvertProject", **at("mounted", new)))
        assert (await project.get()).root == str(new if converted else old)
        assert await project.denied() == RULES, point
        await project("SetPermissions", permissions={"deny": NEWER})
        for here, there in ((new, old), (old, new)):
            await project("ConvertProject", **at("mounted", here))
            assert await project.denied() == NEWER, point
            assert not (there / "permissions.json").exists(), point
        if next(calls) <= point:
            break
    assert point > 20


@pytest.mark.parametrize("had_it", [False, True])
async def test_a_failed_commit_takes_back_only_the_copy_that_it_made(project, old, new, monkeypatch, had_it):
    new.mkdir()
    if had_it:
        (new / "permissions.json").write_bytes((old / "permissions.json").read_bytes())
    monkeypatch.setattr(store, "save", fail)
    assert (await project.refusal("ConvertProject", **at("mounted", new))).code == "UNAVAILABLE"
    assert await project.denied() == RULES
    assert (new / "permissions.json").exists() == had_it


async def test_a_commit_whose_reply_is_lost_keeps_the_new_copy(project, old, new, monkeypatch):
    async def unheard(*arguments, commit=Projects._commit_conversion):
        await commit(*arguments)
        raise Unreachable

    monkeypatch.setattr(Projects, "_commit_conversion", unheard)
    assert (await project.refusal("ConvertProject", **at("mounted", new))).code == "UNAVAILABLE"
    assert (os.listdir(old), os.listdir(new)) == ([], ["permissions.json"])


async def crash(project, monkeypatch, destination, *, committed):
    """Converts as a server does that dies just before, or just after, the commit."""
    with monkeypatch.context() as patch:
        patch.setattr(Projects, "_tidy", nothing)
        if not committed:
            patch.setattr(store, "save", fail)
        await succeeds(project("ConvertProject", **at("mounted", destination)))


@pytest.mark.parametrize("committed", [False, True])
async def test_a_stale_copy_from_a_crash_neither_blocks_nor_returns(project, replica, old, new, monkeypatch, committed):
    await crash(project, monkeypatch, new, committed=committed)
    assert (old / "permissions.json").read_text() == (new / "permissions.json").read_text()
    await project("SetPermissions", permissions={"deny": NEWER})
    await project.on(replica)("ConvertProject", **at("mounted", old if committed else new))
    assert await project.denied() == NEWER
    assert os.listdir(new if committed else old) == []


@pytest.mark.parametrize("since", ["edited", "taken", "last"])
async def test_a_leftover_that_now_matters_is_kept(project, user, old, new, monkeypatch, since):
    await crash(project, monkeypatch, new, committed=True)
    if since == "edited":
        (old / "permissions.json").write_text("{}")
    elif since == "taken":
        await new_project(user, "mounted", old)
    else:
        (new / "permissions.json").unlink()
    await project("ConvertProject", **at("mounted", new))
    assert (old / "permissions.json").exists()


async def test_racing_conversions_and_edits_leave_one_file(server, replica, user, old, project):
    folders = [fresh_folder(server) for _ in range(6)]
    hosts = [project, project.on(replica)] * 3
    moves = [host("ConvertProject", **at("mounted", folder)) for host, folder in zip(hosts, folders, strict=True)]
    await asyncio.gather(*moves, project("SetPermissions", permissions={"deny": NEWER}))
    after = await project.get()
    assert after.revision == 7 and await project.denied() == NEWER
    assert [folder for folder in [old, *folders] if os.listdir(folder)] == [Path(after.root)]


async def test_a_start_falls_wholly_before_or_after_a_conversion(server, replica, user):
    for _ in range(10):
        project, new = await new_project(user, "mounted", fresh_folder(server)), fresh_folder(server)
        await project("DecideImage", image="alpine")
        converting = project.on(replica)("ConvertProject", **at("mounted", new))
        started, _ = await asyncio.gather(project("StartContainer"), converting)
        after = await project.get()
        assert after.root == str(new)
        assert state(after) == ("provisioning" if started.mount.source == str(new) else "removed")


async def test_a_confirmation_never_verifies_the_place_that_a_conversion_chose(replica, user):
    for _ in range(10):
        project = await new_project(user, "runner", "/home/ann/a")
        confirming = succeeds(project("ConfirmWorkspace", workspace_path="/home/ann/a", revision=1))
        await asyncio.gather(project.on(replica)("ConvertProject", **at("runner", "/home/ann/b")), confirming)
        after = await project.get()
        assert after.root == "/home/ann/b" and not after.HasField("workspace_verified_at")


async def test_an_execution_never_starts_in_a_folder_that_its_project_has_left(server, replica, user):
    name = await user.put(flow(ask(directive="{{projectRoot}}")))
    for _ in range(10):
        project = await new_project(user)
        converting = succeeds(project.on(replica)("ConvertProject", **at("runner", "/home/ann/a")))
        execution, _ = await asyncio.gather(user.start(name, project_id=project.id), converting)
        assert execution.steps[0].directive == (await project.get()).root

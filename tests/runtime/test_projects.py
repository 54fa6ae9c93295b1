"""A project's folder, container and permissions, through ProjectService."""

import asyncio
import os
import tempfile
import threading
from uuid import UUID

import asyncpg
import pytest

from tests.support.projects import Handle, at, fresh_folder, new_project, state
from tests.support.servers import start_server
from tests.support.users import new_user
from tests.support.waiting import eventually
from waypost.runtime import projects
from waypost.workspaces.folders import materialize

NOBODY = 65534
ROUTES = {
    "unspecified": [],
    "provisioning": [],
    "running": ["running"],
    "stopped": ["running", "stopped"],
    "failed": ["failed"],
    "removed": ["removed"],
}
REPORTABLE = {
    "provisioning": {"running", "failed", "removed"},
    "running": {"stopped", "failed"},
    "stopped": {"running", "failed", "removed"},
    "failed": {"removed"},
}


def report(name):
    return {"state": f"CONTAINER_STATE_{name.upper()}", "reason": "out of memory"}


async def project_in(user, name):
    project = await new_project(user)
    if name != "unspecified":
        await project.start()
    for step in ROUTES[name]:
        await project("ReportContainer", **report(step))
    return project


async def store_path(db, project, path):
    await db.execute("update projects set workspace_path = $2 where id = $1", UUID(project.id), str(path))


async def test_creating_and_reading_touch_no_disk(server, user, monkeypatch):
    await (await new_project(user)).get()
    folder, touched = fresh_folder(server), []

    def spy(real):
        return lambda *arguments, **options: touched.append(arguments) or real(*arguments, **options)

    with monkeypatch.context() as patch:
        for name in ("open", "stat", "lstat", "access", "mkdir", "readlink", "scandir", "listdir"):
            patch.setattr(os, name, spy(getattr(os, name)))
        places = [("mounted", folder), ("runner", folder), ("container", "")]
        made = [await (await new_project(user, *place)).get() for place in places]
    assert touched == []
    assert not any(project.HasField("workspace_verified_at") for project in made)
    assert not folder.exists() and not (server.settings.projects_root / made[2].root).exists()
    assert ["created at container start" in project.workspace_status for project in made] == [True, False, True]


@pytest.mark.parametrize("method", ["CreateProject", "ConvertProject"])
async def test_a_mounted_path_must_be_sound_and_below_the_base_and_need_not_exist(server, user, tmp_path, method):
    project, folder = await new_project(user), fresh_folder(server)
    before = await project.get()
    subject = {"name": "shop"} if method == "CreateProject" else {"project_id": project.id}
    for path in (f"{folder}/../other", "shop", tmp_path / folder.name):
        refused = await user.refusal(f"Project.{method}", **subject, **at("mounted", path))
        assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "INVALID_WORKSPACE_PATH")
        assert not any(word in refused.message.lower() for word in ("restart", "compose", "volume"))
    assert list((await user("Project.ListProjects")).projects) == [before]
    assert not folder.exists() and not os.listdir(tmp_path)

    assert refused.message.endswith(f"such as {folder}")
    placed = (await user(f"Project.{method}", **subject, **at("mounted", folder))).project
    assert placed.workspace_path == str(folder)
    assert folder.exists() == placed.HasField("workspace_verified_at") == (method == "ConvertProject")


@pytest.mark.parametrize(("mode", "path"), [("container", "/srv/a"), ("mounted", None), ("runner", None)])
async def test_postgres_holds_the_mode_and_the_path_together(user, db, mode, path):
    id = UUID((await new_project(user)).id)
    with pytest.raises(asyncpg.CheckViolationError):
        await db.execute("update projects set mode = $2, workspace_path = $3 where id = $1", id, mode, path)


async def test_a_project_outside_todays_base_stays_readable_and_can_leave(server, user, db, tmp_path):
    # The base rule is for creating and converting. On reads, it would break projects that nobody has touched.
    project = await new_project(user, "mounted", fresh_folder(server))
    await store_path(db, project, tmp_path)
    (tmp_path / "permissions.json").write_text('{"deny": ["GitPush()"]}')
    assert (await project.get()).root == str(tmp_path)
    assert await project.denied() == ["GitPush()"]
    assert (await project.start()).failure.reason == "WORKSPACE_OUTSIDE_BASE"
    await project("ConvertProject", **at("mounted", fresh_folder(server)))
    assert await project.denied() == ["GitPush()"]


async def test_an_installation_without_a_base_reads_mounted_projects_and_makes_none(server, user):
    folder = fresh_folder(server)
    project = await new_project(user, "mounted", folder)
    async with start_server(server.database_url) as bare:
        assert (await project.on(bare).get()).root == str(folder)
        assert "WAYPOST_PROJECTS_BASE=(not set)" in (await project.on(bare).start()).failure.message
        refused = await user.on(bare).refusal("Project.CreateProject", name="a", **at("mounted", folder))
        assert await project.on(bare).refusal("ConvertProject", **at("mounted", folder / "inner")) == refused
    assert (refused.code, refused.reason) == ("FAILED_PRECONDITION", "MODE_UNAVAILABLE")
    assert not folder.exists()


async def test_a_path_stored_around_the_product_makes_no_folder_outside_the_base(server, user, db, tmp_path):
    project = await new_project(user, "mounted", fresh_folder(server))
    await store_path(db, project, tmp_path / "team/shop")
    started = await project.start()
    assert (started.failure.reason, state(started.project)) == ("WORKSPACE_OUTSIDE_BASE", "unspecified")
    assert not started.project.HasField("workspace_verified_at") and not os.listdir(tmp_path)


@pytest.mark.parametrize("damage", ["{}/../../escaped", "{}//a", "relative"])
async def test_a_damaged_path_is_named_on_every_read_and_can_be_replaced(server, user, db, damage):
    project = await new_project(user, "mounted", fresh_folder(server))
    await project("DecideImage", image="alpine")
    await store_path(db, project, damage.format(fresh_folder(server)))
    for method in ("GetProject", "GetPermissions", "SetPermissions", "StartContainer"):
        assert (await project.refusal(method)).reason == "PROJECT_LOCATION_DAMAGED"
    [listed] = (await user("Project.ListProjects")).projects
    assert not listed.root and "damaged" in listed.workspace_status
    await project("ConvertProject", **at("container"))
    assert (await project.get()).root


async def test_the_folder_is_made_after_the_decision_and_confirmed_once(server, user):
    folder = fresh_folder(server) / "shop"
    project = await new_project(user, "mounted", folder)
    assert (await project.refusal("StartContainer")).reason == "IMAGE_NOT_DECIDED"
    await project("DecideImage", image="python:3.12")
    assert not folder.parent.exists()
    first = await project("StartContainer")
    assert (first.mount.source, first.mount.target, first.mount.image) == (str(folder), str(folder), "python:3.12")
    assert state(first.project) == "provisioning"
    assert f"confirmed on {first.project.workspace_verified_at.ToDatetime():%Y-%m-%d}" in first.project.workspace_status
    folder.rmdir()
    assert await project("StartContainer") == first
    assert folder.is_dir()


async def test_a_file_in_the_folders_place_is_found_at_the_start_and_not_at_creation(server, user):
    folder = fresh_folder(server)
    folder.write_text("in the way")
    project = await new_project(user, "mounted", folder)
    started = await project.start()
    assert (started.failure.reason, state(started.project)) == ("WORKSPACE_NOT_A_DIRECTORY", "unspecified")
    assert not started.HasField("mount") and not started.project.HasField("workspace_verified_at")


async def test_a_confirmation_is_no_heartbeat(server, user):
    project = await new_project(user, "mounted", fresh_folder(server))
    first = (await project.start()).project
    assert not any(word in first.workspace_status for word in ("running", "working", "online"))
    for name in ("running", "stopped"):
        later = (await project("ReportContainer", **report(name))).project
        assert (later.workspace_verified_at, later.workspace_status) == (
            first.workspace_verified_at,
            first.workspace_status,
        )


@pytest.mark.parametrize("image", ["", "--privileged", "a b", "a\0", "a\n", "a" * 513])
async def test_an_image_is_one_word_and_no_option(user, image):
    assert (await (await new_project(user)).refusal("DecideImage", image=image)).code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("path", ["locked", "locked/shop"])
async def test_an_unwritable_folder_is_a_recorded_failure_for_an_unprivileged_server(server, monkeypatch, path):
    own = os.geteuid()

    def unprivileged(*arguments):
        os.seteuid(own or NOBODY)
        try:
            materialize(*arguments)
        finally:
            os.seteuid(own)

    monkeypatch.setattr(projects, "materialize", unprivileged)
    with tempfile.TemporaryDirectory(dir="/tmp") as base:
        os.chmod(base, 0o755)
        os.mkdir(f"{base}/locked", 0o555)
        async with start_server(server.database_url, projects_base=base) as host, await new_user(host) as user:
            project = await new_project(user, "mounted", f"{base}/{path}")
            failure, after = (await project.start()).failure, await project.get()
            assert failure.reason == "WORKSPACE_NOT_WRITABLE"
            for part in (f"WAYPOST_PROJECTS_BASE={base}", f"denied at {base}/{path}", "owner", "chown", "try again"):
                assert part in failure.message
            assert after.last_failure == failure
            assert state(after) == "unspecified" and not after.HasField("workspace_verified_at")
            os.chmod(f"{base}/locked", 0o777)
            mended = (await project("StartContainer")).project
            assert state(mended) == "provisioning" and not mended.HasField("last_failure")


async def test_a_slow_disk_blocks_no_other_call_and_keeps_the_lock_past_a_cancel(user, db, monkeypatch):
    entered, release = threading.Event(), threading.Event()
    monkeypatch.setattr(projects, "materialize", lambda *_: entered.set() or release.wait(30))
    project = await new_project(user)
    await project("DecideImage", image="alpine")
    call = user.call("Project.StartContainer", {"project_id": project.id})
    try:
        await eventually(entered.is_set)
        call.cancel()
        assert state(await project.get()) == "unspecified"
        with pytest.raises(asyncpg.LockNotAvailableError):
            await db.execute("select from projects where id = $1 for update nowait", UUID(project.id))
    finally:
        release.set()
    assert state((await project("StartContainer")).project) == "provisioning"


@pytest.mark.parametrize("present", ROUTES)
async def test_reports_follow_the_lifecycle_for_every_pair(user, present):
    for reported in list(ROUTES)[1:]:
        project = await project_in(user, present)
        if reported == present or reported in REPORTABLE.get(present, ()):
            after = (await project("ReportContainer", **report(reported))).project
            assert (state(after), bool(after.container.reason)) == (reported, reported == "failed")
        else:
            assert (await project.refusal("ReportContainer", **report(reported))).reason == "CONTAINER_MOVE_REFUSED"
            assert state(await project.get()) == present


@pytest.mark.parametrize("present", ROUTES)
async def test_a_start_keeps_a_live_container_and_replaces_a_dead_one(user, present):
    project = await project_in(user, present)
    await project("DecideImage", image="newer")
    started = await project("StartContainer")
    live = present in ("provisioning", "running", "stopped")
    expected = (present, "python:3.12") if live else ("provisioning", "newer")
    assert (state(started.project), started.mount.image) == expected


@pytest.mark.parametrize("fields", [{}, {"state": "CONTAINER_STATE_FAILED"}, report("failed") | {"reason": "\0"}])
async def test_a_report_needs_a_state_and_a_failure_needs_a_reason(user, fields):
    project = await project_in(user, "running")
    assert (await project.refusal("ReportContainer", **fields)).reason == "INVALID_REQUEST"


async def test_a_runner_confirms_once_and_the_server_never_makes_its_folder(server, user):
    folder = fresh_folder(server)
    project = await new_project(user, "runner", folder)
    assert (await project.start()).failure.reason == "WORKSPACE_NOT_CONFIRMED"
    first, again = [await project("ConfirmWorkspace", workspace_path=f"{folder}/", revision=1) for _ in range(2)]
    assert (first.changed, again.changed) == (True, False) and first.project == again.project
    started = await project.start()
    assert started.mount.source == str(folder) and not folder.exists()
    assert started.project.workspace_verified_at == first.project.workspace_verified_at


async def test_confirming_another_path_is_a_conversion(user):
    project = await new_project(user, "runner", "/home/ann/a")
    first = (await project("ConfirmWorkspace", workspace_path="/home/ann/a")).project
    await project.start()
    reply, repeat = [await project("ConfirmWorkspace", workspace_path="/home/ann/b", revision=1) for _ in range(2)]
    assert (reply.changed, repeat.changed, repeat.project) == (True, False, moved := reply.project)
    assert (moved.root, moved.revision, state(moved)) == ("/home/ann/b", 2, "removed")
    assert moved.workspace_verified_at != first.workspace_verified_at
    assert (await project.refusal("ConfirmWorkspace", workspace_path="/home/ann/a", revision=1)).code == "ABORTED"
    assert (await project.refusal("ConfirmWorkspace", workspace_path="/etc")).reason == "INVALID_WORKSPACE_PATH"
    managed = await new_project(user)
    assert (await managed.refusal("ConfirmWorkspace", workspace_path="/home/a")).reason == "NOT_A_RUNNER_PROJECT"


async def test_mounted_folders_neither_share_nor_nest_and_the_refusal_tells_nothing(server, user, other_user):
    top = fresh_folder(server)
    await new_project(user, "mounted", top / "shop")
    theirs, refusals = await new_project(other_user), set()
    for path in (top, top / "shop", top / "shop/inner"):
        refusals.add(await other_user.refusal("Project.CreateProject", name="a", **at("mounted", path)))
        refusals.add(await theirs.refusal("ConvertProject", **at("mounted", path)))
    [refused] = refusals
    assert refused.reason == "WORKSPACE_TAKEN" and top.name not in refused.message and not top.exists()
    for sibling in ("shop2", "shop-a", "sho"):
        await new_project(other_user, "mounted", top / sibling)


async def test_of_racing_nested_folders_one_wins(server, replica, user):
    top = fresh_folder(server)
    racers = [new_project(user.on(host), "mounted", f"{top}{'/a' * n}") for n, host in enumerate([server, replica] * 3)]
    outcomes = await asyncio.gather(*racers, return_exceptions=True)
    assert [it.code().name for it in outcomes if not isinstance(it, Handle)] == ["ALREADY_EXISTS"] * 5


async def test_permissions_are_empty_until_set_and_a_stale_edit_is_refused(server, user):
    folder = fresh_folder(server)
    project, rules = await new_project(user, "mounted", folder), {"deny": ["GitPush()"]}
    empty = await project("GetPermissions")
    assert not empty.permissions.ListFields()
    assert (await project.refusal("SetPermissions", permissions=rules)).reason == "WORKSPACE_NOT_READY"
    assert not folder.exists()
    await project.start()
    saved, repeated = [await project("SetPermissions", permissions=rules, etag=empty.etag) for _ in range(2)]
    assert saved == repeated and saved.etag == (await project("GetPermissions")).etag
    assert (await project.refusal("SetPermissions", etag=empty.etag)).code == "ABORTED"
    assert (await project.refusal("SetPermissions", permissions={"ask": ["x"]})).reason == "INVALID_PERMISSIONS"
    assert await project.denied() == ["GitPush()"]


async def test_projects_are_listed_by_name_and_repeats_do_nothing(user):
    made = {name: await user("Project.CreateProject", name=name, request_id=name) for name in "cab"}
    assert await user("Project.CreateProject", name="a", request_id="a") == made["a"]
    assert (await user.refusal("Project.CreateProject", name="a")).reason == "PROJECT_NAME_TAKEN"
    first = await user("Project.ListProjects", page_size=2)
    rest = await user("Project.ListProjects", page_token=first.next_page_token)
    assert [*first.projects, *rest.projects] == [made[name].project for name in "abc"]


@pytest.mark.parametrize("mode", ["container", "mounted"])
async def test_deleting_removes_no_file(server, user, mode):
    project = await new_project(user, mode, fresh_folder(server) if mode == "mounted" else "")
    root = (await project.start()).mount.source
    await project("SetPermissions")
    for _ in range(2):
        await project("DeleteProject", request_id="once")
    assert (await project.refusal("GetProject")).code == "NOT_FOUND"
    assert os.listdir(root) == ["permissions.json"]


async def test_a_stranger_finds_no_project_and_an_agent_only_reads(user, other_user):
    id = (await new_project(user)).id
    stranger, agent = Handle(other_user, id), Handle(await user.with_role("agent"), id)
    changes = {"DecideImage": {"image": "a"}, "ReportContainer": report("running"), "ConvertProject": at("container")}
    changes |= {method: {} for method in ("DeleteProject", "StartContainer", "ConfirmWorkspace", "SetPermissions")}
    for method, fields in changes.items():
        assert (await stranger.refusal(method, **fields)).reason == "PROJECT_NOT_FOUND"
        assert (await agent.refusal(method, **fields)).reason == "ROLE_FORBIDS"
    for method in ("GetProject", "GetPermissions"):
        assert (await stranger.refusal(method)).reason == "PROJECT_NOT_FOUND"
        assert await agent(method)


async def test_the_files_of_a_deleted_project_go_to_no_other_user(server, user, other_user):
    folder = fresh_folder(server) / "shop"
    project = await new_project(user, "mounted", folder)
    await project.start()
    await project("DeleteProject")
    for path in (folder, folder.parent, folder / "src"):
        refused = await other_user.refusal("Project.CreateProject", name="mine", **at("mounted", path))
        assert refused.reason == "WORKSPACE_TAKEN"
    assert (await (await new_project(user, "mounted", folder)).get()).workspace_path == str(folder)

"""What uploads store, what they refuse, and when their bytes go."""

import asyncio
import base64
import json
import os
from datetime import timedelta
from hashlib import sha256

import pytest

from tests.support.file_sets import (
    MIB,
    NOTHING,
    OpenUpload,
    asking,
    attach,
    download,
    go_on,
    hand,
    hand_in,
    in_context,
    parts,
    repeating,
    rows,
    step,
    stored_bytes,
    upload,
)
from tests.support.flows import pipeline, stage, terminal
from tests.support.redoing import artifacts, poll, register_work, start
from tests.support.servers import start_server
from tests.support.users import Refused, outcome
from tests.support.waiting import eventually
from waypost.errors import Reason
from waypost.hosting.admin import prune_ended
from waypost.store import files
from waypost.store.connections import Batcher

KEEPING = pipeline(asking(), terminal("patch"))
PASSING = pipeline(asking(), hand("pass", "patch"), terminal())
QUOTA_MIB = 12


@pytest.fixture(scope="module")
async def server(postgres):
    """Alone on a database, so that every row in it can be counted."""
    async with start_server(await postgres.create_database(), file_quota_mib=QUOTA_MIB) as server:
        yield server


@pytest.fixture(scope="module")
async def replica(server):
    async with start_server(server.database_url) as replica:
        yield replica


@pytest.fixture(autouse=True)
async def no_files(db):
    await db.execute("delete from file_holds; delete from file_sets; delete from blobs")


async def sweep(server):
    await files.sweep(server.service.runtime.db)


async def until_rows_are(db, expected):
    async def are_so():
        return await rows(db) == expected

    await eventually(are_so, 10)


async def half_sent(user, db, **target):
    """An upload of which some chunks are stored."""
    sending, before = OpenUpload(user), await stored_bytes(db)
    await sending.send("a.diff", os.urandom(5 * MIB), **target)

    async def has_written():
        return await stored_bytes(db) > before

    await eventually(has_written)
    return sending


def by_digest(body):
    return {"parts": [{"path": "a", "digest": base64.b64encode(sha256(body).digest()).decode()}], "last": True}


async def test_equal_bytes_are_stored_once_for_each_user(user, other_user, replica, db):
    body = os.urandom(MIB + 1)
    await asyncio.gather(*(upload(it, {"a": body, "b.sh": body}) for it in (user, user.on(replica)) * 2))
    assert (await user("File.Upload", **by_digest(body))).size == len(body)
    assert await stored_bytes(db) == len(body)
    await upload(other_user, {"a": body})
    assert await stored_bytes(db) == 2 * len(body)


async def test_a_digest_tells_nothing_to_another_user_or_to_an_agent(user, other_user):
    await upload(user, {"a": b"known"})
    digests = [by_digest(it)["parts"][0]["digest"] for it in (b"known", b"unknown")]
    assert [len((await it("File.FindMissing", digests=digests)).digests) for it in (user, other_user)] == [1, 2]
    for caller in (other_user, await user.with_role("agent")):
        known, unknown = [await caller.refusal("File.Upload", **by_digest(it)) for it in (b"known", b"unknown")]
        assert known == unknown


@pytest.mark.parametrize(
    "paths",
    [
        *([path] for path in ("/a", "../a", "a/../b", "a//b", "a/", ".", "C:a", "a\\b", "a\0", "n" * 256)),
        ["a", "a"],
        ["a", "a/b"],
        [str(number) for number in range(10_001)],
    ],
    ids=lambda paths: repr(paths)[:20],
)
async def test_an_upload_obeys_the_rules_of_an_archive(user, db, paths):
    sent = [{"path": path, "data": "YQ=="} for path in paths]
    assert (await user.refusal("File.Upload", parts=sent, folder=True, last=True)).code == "INVALID_ARGUMENT"
    await until_rows_are(db, NOTHING)


async def test_a_file_has_at_most_100_mib(user, replica, db):
    sending = OpenUpload(user.on(replica))
    for number in range(100):
        await sending.send("" if number else "large", bytes(MIB))
    await sending.send(data=b"x", last=True)
    assert (await outcome(sending.call)).reason == "TOO_LARGE"
    await until_rows_are(db, NOTHING)


async def test_the_quota_counts_equal_bytes_once_and_is_freed_by_a_deletion(user, other_user, db):
    body, more = os.urandom(8 * MIB), {"parts": parts({"b": os.urandom(5 * MIB)}), "last": True}
    execution = await start(user, KEEPING)
    await attach(user, execution, body)
    await hand_in(user, execution, {"a": body, "b": body, "c": b""})
    kept = await rows(db)
    assert (await user.refusal("File.Upload", **more)).reason == "FILE_QUOTA_SPENT"
    await until_rows_are(db, kept)
    await other_user("File.Upload", **more)
    await user("Session.DeleteExecution", execution_id=execution.id)
    await user("File.Upload", **more)


async def test_an_upload_past_the_quota_is_refused_before_it_ends(user, db):
    sending = OpenUpload(user)
    await sending.send("a", os.urandom(7 * MIB), folder=True)
    await sending.send("b", os.urandom(7 * MIB))
    await sending.send("c", b"c")
    assert (await asyncio.wait_for(outcome(sending.call), 10)).reason == "FILE_QUOTA_SPENT"
    await until_rows_are(db, NOTHING)


async def test_uploads_at_once_cannot_pass_the_quota_together(user, db):
    sending = [await half_sent(user, db) for _ in range(3)]
    replies = await asyncio.gather(*(it.end() for it in sending))
    assert [it.reason for it in replies if isinstance(it, Refused)] == ["FILE_QUOTA_SPENT"]


@pytest.mark.parametrize("how", ["cancelled", "no last message", "step answered", "hold expired"])
async def test_an_upload_that_is_cut_leaves_no_row_and_harms_no_earlier_one(user, server, db, how):
    execution = await start(user, PASSING)
    await attach(user, execution, b"earlier")
    before, sending = await rows(db), await half_sent(user, db, name="patch", **step(execution))
    if how == "cancelled":
        sending.call.cancel()
    elif how == "no last message":
        await sending.call.done_writing()
        assert (await outcome(sending.call)).code == "INVALID_ARGUMENT"
    elif how == "step answered":
        await go_on(user, execution)
        assert (await sending.end()).reason == "STEP_NOT_OPEN"
        await sweep(server)
    else:
        await db.execute("update file_holds set expires_at = now() where expires_at is not null")
        await sweep(server)
        assert isinstance(await sending.end(), Refused)
    await until_rows_are(db, before)
    assert await in_context(user, await go_on(user, execution)) == {"in": "earlier"}


async def test_a_repeat_that_is_cut_as_it_commits_leaves_the_step_its_attachment(user, server, db):
    execution = await start(user, PASSING)
    await attach(user, execution, b"same")
    await db.execute("""
        create function held_up() returns trigger language plpgsql as
            'begin perform pg_advisory_xact_lock(17); return null; end';
        create constraint trigger held_up after update on file_sets initially deferred
            for each row execute function held_up();
        select pg_advisory_lock(17)""")
    try:
        sending = OpenUpload(user)
        await sending.send("a.diff", b"same", name="patch", last=True, **step(execution))
        await eventually(lambda: db.fetchval("select count(*) from pg_locks where objid = 17 and not granted"))
        sending.call.cancel()
    finally:
        await db.execute("select pg_advisory_unlock(17)")
        await db.execute("drop function held_up cascade")
    await asyncio.sleep(0.2)
    await server.service.runtime.files.close()
    assert await in_context(user, await go_on(user, execution)) == {"in": "same"}


async def test_a_second_upload_replaces_the_first_and_its_bytes(user, db):
    execution = await start(user, PASSING)
    for body in (b"first", b"second", b"second"):
        await attach(user, execution, body)
    assert await rows(db) == dict.fromkeys(NOTHING, 1)
    assert await in_context(user, await go_on(user, execution)) == {"in": "second"}


@pytest.mark.parametrize("how", ["cancel", "rewind", "failed task", "cancelled task", "unused"])
async def test_an_upload_that_is_never_answered_is_swept(user, server, db, how):
    if "task" in how:
        await register_work(user)
        name = await user.put(pipeline(stage("work", "Work", attachments={"patch": {}}), terminal()))
        execution = (await user("Session.Start", workflow=name)).execution
        lease = (await poll(user)).lease
        await upload(user, {"a": b"a"}, lease=lease, name="patch")
    elif how == "unused":
        await upload(user, {"a": b"a"})
    else:
        await attach(user, execution := await start(user, KEEPING), b"a")
    await sweep(server)
    assert await rows(db) == dict.fromkeys(NOTHING, 1)
    if how == "unused":
        await db.execute("update file_holds set expires_at = expires_at - interval '1 hour'")
    elif how == "rewind":
        await user("Session.Rewind", **step(execution))
    elif how == "failed task":
        await user("Task.FailTask", lease=lease, error_name="Broken", message="no")
    else:
        await user("Session.Cancel", execution_id=execution.id)
    await sweep(server)
    assert await rows(db) == NOTHING


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_bytes_go_with_the_last_execution_that_holds_them(user, server, db, how):
    async def remove(execution):
        await user("Session.Cancel", execution_id=execution.id)
        if how == "prune":
            assert await prune_ended(server.database_url, timedelta(0), user.name) == 1
        else:
            await user("Session.DeleteExecution", execution_id=execution.id)

    execution = await start(user, pipeline(asking(), hand("pass", "patch"), asking("later"), terminal()))
    passing = await hand_in(user, execution, b"shared")
    await in_context(user, passing)
    await attach(user, await go_on(user, passing), b"only the source's")
    fork = (await user("Session.Fork", **step(passing))).execution
    await remove(execution)
    assert await stored_bytes(db) == len(b"shared")
    assert await in_context(user, fork) == {"in": "shared"}
    await remove(fork)
    assert await rows(db) == NOTHING


async def test_uploads_answers_forks_sweeps_and_deletions_may_race_on_two_replicas(user, server, replica, db):
    far, name = user.on(replica), await user.put(pipeline(asking(), asking("next", "more"), terminal("patch")))

    async def later(number, work):
        await asyncio.sleep(number % 8 * 0.002)
        return await work

    async def race(number):
        execution = await user.start(name)
        await attach(user, execution, b"first")
        replacing = {"parts": parts({"a.diff": b"second"}), "last": True, "name": "patch", **step(execution)}
        uploaded, answered, _ = await asyncio.gather(
            repeating(far, "File.Upload", **replacing),
            later(number, repeating(user, "Session.Step", input_json="{}", **step(execution))),
            sweep(replica),
        )
        assert not isinstance(uploaded, Refused) or uploaded.reason == "STEP_NOT_OPEN"
        assert not answered.violations
        await user("Session.Cancel", execution_id=execution.id)
        forked, deleted, _ = await asyncio.gather(
            repeating(far, "Session.Fork", **step(answered.execution)),
            later(number, repeating(user, "Session.DeleteExecution", execution_id=execution.id)),
            sweep(server),
        )
        assert not isinstance(deleted, Refused)
        if isinstance(forked, Refused):
            assert forked.code == "NOT_FOUND"
            return
        await attach(user, forked.execution, b"more", name="more")
        patch = artifacts(await go_on(user, forked.execution))["patch"]
        found = await download(user, execution_id=forked.execution.id, attachment=patch["attachment"])
        assert found["a.diff"] in (b"first", b"second")
        await far("Session.DeleteExecution", execution_id=forked.execution.id)

    for number in range(0, 40, 4):
        await asyncio.gather(*map(race, range(number, number + 4)))
    await sweep(server)
    await until_rows_are(db, NOTHING)


@pytest.mark.parametrize("key", ['"attachments"', '"\\u0061ttachments"'])
async def test_a_format_1_step_with_an_attachments_key_asks_for_nothing(user, replica, db, key):
    name, definition = await user.put(KEEPING), json.dumps(KEEPING).replace('"attachments"', key)
    await db.execute("update versions set format = 1, definition = $2 where name = $1", name, definition.encode())
    [shown] = (await user.on(replica).start(name)).steps
    assert not shown.attachments


async def test_putting_a_format_1_definition_again_does_not_change_what_its_version_means(
    user, replica, db, monkeypatch
):
    with monkeypatch.context() as format_1:
        format_1.setattr("waypost.runtime.workflows.differs_in_format_1", lambda _: False, raising=False)
        name = await user.put(KEEPING)
    await db.execute("update versions set format = 1 where name = $1", name)
    caller = user.on(replica)
    await caller.put(KEEPING, name)
    execution = await caller.start(name)
    assert (execution.workflow_version, len(execution.steps[0].attachments)) == (2, 1)


async def test_a_fork_whose_source_is_deleted_meanwhile_never_lacks_its_files(user, replica, monkeypatch):
    execution = await hand_in(user, await start(user, pipeline(asking(), asking("next", "more"), terminal())), b"p")
    await user("Session.Cancel", execution_id=execution.id)
    held = files.held

    async def held_after_deletion(*arguments):
        await user.on(replica)("Session.DeleteExecution", execution_id=execution.id)
        return await held(*arguments)

    monkeypatch.setattr(files, "held", held_after_deletion)
    assert (await user.refusal("Session.Fork", **step(execution))).reason == "EXECUTION_NOT_FOUND"


async def test_an_answer_whose_files_were_just_replaced_fails_no_other_commit(server):
    async def commit(db, items):
        if "replaced" in items:
            await db.fetch("insert into set_blobs values (gen_random_uuid(), 0)")
        return items

    batcher = Batcher(server.service.runtime.db, commit)
    refused, other = await asyncio.gather(*map(batcher.submit, ("replaced", "other")), return_exceptions=True)
    await batcher.close()
    assert (refused.reason, other) == (Reason.CONTENDED, "other")


async def test_a_sweep_passes_over_files_that_a_commit_is_coming_to_keep(user, server, db):
    execution = await user.start(await user.put(pipeline(asking(), terminal("patch"))))
    await attach(user, execution, b"first")
    expire = "update file_holds set execution_id = null, wait_id = '', expires_at = now() where execution_id = $1"
    set_id, user_id = await db.fetchrow(f"{expire} returning set_id, user_id", execution.id)
    async with db.transaction():
        keep = "insert into file_holds (set_id, user_id, execution_id) values ($1, $2, $3)"
        await db.execute(keep, set_id, user_id, execution.id)
        await sweep(server)
    await sweep(server)
    assert await db.fetchval("select count(*) from file_holds where set_id = $1", set_id) == 1

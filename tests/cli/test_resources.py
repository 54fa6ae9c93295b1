"""The commands for projects, notes, stages and keys."""

from pathlib import Path
from uuid import uuid4

from tests.support.clients import run
from tests.support.servers import WAYPOST


async def test_a_project_gets_its_folder_and_its_permissions(waypost, server):
    folder = Path(server.settings.projects_base, uuid4().hex)
    await waypost("projects", "create", "shop", "--mode", "mounted", "--path", folder)
    assert "Image: python" in (await waypost("projects", "image", "shop", "python")).out
    assert (await waypost("projects", "start", "shop", "--json")).json["mount"]["source"] == str(folder)
    assert "Container: running" in (await waypost("projects", "report", "shop", "running")).out
    await waypost("projects", "permissions", "shop", "--allow", "GitPush()", "--deny", "Terminal(rm:*)")
    rules = (await waypost("projects", "permissions", "shop", "--remove", "GitPush()", "--json")).json
    assert (rules["allow"], rules["deny"]) == ([], ["Terminal(rm:*)"])
    assert (
        "no rule 'GitPush()'" in (await waypost("projects", "permissions", "shop", "--remove", "GitPush()", code=4)).err
    )
    moved = await waypost("projects", "convert", "shop", "--mode", "runner", "--path", "/home/ada/old")
    assert f"stay in {folder}" in moved.out
    assert "(runner)" in (await waypost("projects", "convert", "shop", "--path", "/home/ada/shop")).out
    assert (await waypost("projects", "confirm", "shop", "/home/ada/shop", "--json")).json["changed"]
    await waypost("projects", "delete", "shop")
    assert (await waypost("projects", "list")).out == "No projects.\n"
    await waypost("projects", "show", "shop", code=4)


async def test_a_note_is_saved_listed_and_deleted(waypost):
    await waypost("notes", "save", "plan", "--file", "-", "--tag", "x", stdin="\ufeffодин\r\nдва")
    assert (await waypost("notes", "list", "--tag", "x", "--json")).json[0]["value"] == "один\nдва"
    await waypost("notes", "delete", "plan")
    await waypost("notes", "show", "plan", code=4)


async def test_a_stage_is_registered_with_its_arguments(waypost):
    await waypost("stages", "register", "resize", "--argument", "url=string", "--reserve", "pixels=10")
    [stage] = (await waypost("stages", "list", "--json")).json
    assert (stage["arguments"], stage["reserve"]) == ({"url": {"type": "string", "required": True}}, {"pixels": "10"})


async def test_stages_are_listed_with_their_types_and_the_help_has_the_real_limit(waypost):
    await waypost(
        "stages", "register", "cut", "--optional", "n=int", "--output", "url=string", "--max-deliveries", "100"
    )
    assert "n=int (optional)  url=string" in (await waypost("stages", "list")).out
    await waypost("stages", "register", "cut", "--max-deliveries", "101", code=2)


async def test_a_stage_with_a_short_timeout_gets_a_lease_that_ends_sooner(waypost):
    stage = (await waypost("stages", "register", "quick", "--timeout-seconds", "6", "--json")).json
    assert (stage["timeout_seconds"], stage["lease_seconds"], stage["max_deliveries"]) == (6, 2, 3)


async def test_a_key_is_printed_alone_and_can_be_revoked(waypost, user):
    secret = (await waypost("keys", "create", "--name", "bot", "--ttl", "2h")).out.removesuffix("\n")
    assert not (await user.with_key(secret)("Workflow.ListWorkflows")).workflows
    [key] = [key for key in (await waypost("keys", "list", "--json")).json if key["name"] == "bot"]
    assert (key["role"], bool(key["expire_time"])) == ("agent", True)
    assert (await waypost("keys", "revoke", key["id"], "--json")).json["revoke_time"]


async def test_an_operator_makes_a_first_key_and_prunes_in_the_database(server, user):
    store = ("--database-url", server.database_url)
    secret = (await run(WAYPOST, "keys", "create", "--user", uuid4().hex, *store)).out.removesuffix("\n")
    assert len((await user.with_key(secret)("Key.ListKeys")).keys) == 1
    assert (await run(WAYPOST, "prune", "--older-than", "9999w", "--json", *store)).json == {"deleted": 0}


async def test_a_first_key_is_made_without_a_client(server):
    # A client would refuse this key. It would also start gRPC, whose fork handlers can crash the embedded Postgres.
    command = ("keys", "create", "--user", uuid4().hex, "--database-url", server.database_url, "--json")
    assert (await run(WAYPOST, *command, env={"WAYPOST_KEY": "ключ"})).json["secret"]


async def test_a_mistyped_data_folder_does_not_pass_unseen(tmp_path):
    store = ("--data-dir", tmp_path / "typo")
    assert "no database in" in (await run(WAYPOST, "prune", "--older-than", "1d", *store, code=1)).err
    assert not (tmp_path / "typo").exists()
    first, second = [await run(WAYPOST, "keys", "create", "--user", "ada", *store) for _ in range(2)]
    assert ("made a new database" in first.err, len(first.out.split()), second.err) == (True, 1, "")

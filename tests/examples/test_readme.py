"""The code of the README and the guides runs as shown, and the docs' links lead somewhere."""

import json
import os
import re
import shutil
import sys

import jsonschema_rs
import pytest
import yaml

from tests.support.clients import ROOT, command_line, environment, run
from tests.support.servers import ServerProcess, start_server
from tests.support.terminal import on_terminal
from tests.support.users import User, new_user, status
from waypost.definition.schema import workflow_schema
from waypost.hosting.binaries import find_postgres

README = (ROOT / "README.md").read_text()


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def block(language, number=0, page=README):
    return blocks(language, page)[number]


SET_UP = block("sh")


@pytest.fixture(scope="module")
async def newcomer(postgres):
    """Runs the README's shell commands, and then more, against a server of their own."""
    async with ServerProcess(await postgres.create_database()) as server:

        async def type_in(script, terminal=False, whole=False):
            script = script.replace("127.0.0.1:50051", server.grpc_address).replace(".venv", f"'{sys.prefix}'")
            env = server.env | {"WAYPOST_ADDRESS": server.grpc_address}
            if not terminal:
                return (await run("sh", "-ec", script, cwd=ROOT, env=env)).out
            async with on_terminal("sh", "-ec", script, cwd=ROOT, env=env) as person:
                last = await person.agree()
                return person.shown if whole else last

        yield type_in


def unstamped(text):
    """Without the times and the step ids, which differ from run to run."""
    return re.sub(r"\d{4}-\d\d-\d\d [\d:]+|\d+-[0-9a-f]+|(?<= after )\d.*", "_", text)


async def test_an_agent_gets_its_files_and_leaves_the_history_that_the_readme_shows(newcomer, tmp_path):
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{block('sh', 1)}", terminal=True)
    assert unstamped(block("text")) in unstamped(printed)
    assert (tmp_path / "work/checklist.md").read_bytes() == (ROOT / "examples/review/checklist.md").read_bytes()
    assert block("yaml") == (ROOT / "examples/review/workflow.yaml").read_text()


async def test_the_agents_loop_prints_what_its_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/clients.md").read_text()
    (tmp_path / "agent.py").write_text(block("python", page=page))
    assert (await newcomer(f"{SET_UP}cd '{tmp_path}'\npython agent.py")).endswith(block("text", page=page))


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
async def test_the_grpcurl_call_opens_the_first_step(newcomer):
    assert "STEP_KIND_MATERIALIZE" in await newcomer(SET_UP + block("sh", page=(ROOT / "docs/api.md").read_text()))


def assert_shows(page, printed):
    for text in blocks("text", page):
        assert text.rstrip() in printed
        printed = printed.partition(text.rstrip())[2]


@pytest.mark.parametrize(("name", "end"), [("tutorial", "## Start a server"), ("testing", "## Running cases")])
async def test_a_workflow_is_written_and_tested_with_no_server_as_its_page_shows(tmp_path, name, end):
    page, _ = (ROOT / f"docs/{name}.md").read_text().split(end)
    script = f"PATH='{sys.prefix}/bin':$PATH\n{''.join(blocks('sh', page))}"
    assert_shows(page, (await run("sh", "-ec", script, cwd=tmp_path)).out)
    assert {*blocks("yaml", page)} <= {path.read_text() for path in tmp_path.rglob("*.yaml")}


async def test_the_rest_of_the_tutorial_runs_as_it_shows(newcomer, tmp_path):
    _, tutorial = (ROOT / "docs/tutorial.md").read_text().split("## Start a server")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    stop = "trap 'kill $WORKER 2>/dev/null || true' EXIT"
    script = "".join(blocks("sh", tutorial))
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{stop}\n{script}", terminal=True, whole=True)
    assert_shows(tutorial, printed)
    workflow = (ROOT / "examples/release/workflow.yaml").read_text()
    assert [part for part in blocks("yaml", tutorial) if part not in workflow] == []
    assert "Login is faster." in (tmp_path / "work/site/index.html").read_text()


async def test_the_first_workflow_folder_is_as_its_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/authoring.md").read_text()
    slip = "sed -i.bak s/boolean/bool/ first-review/schemas/verdict.yaml\nwaypost put first-review || true"
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{block('sh', page=page)}{slip}")
    assert "waypost fetch" in printed
    assert printed.endswith(block("text", 1, (ROOT / "docs/validation.md").read_text()))
    assert (tmp_path / "first-review/workflow.yaml").read_text() == block("yaml", page=page)


async def test_a_wrong_answer_is_redone_as_the_history_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/history.md").read_text()
    (tmp_path / "announce.yaml").write_text(block("yaml", page=page))
    then = f"sed -i.bak s/Publish/Announce/ announce.yaml\n{block('sh', 1, page).rstrip()} --yes"
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{block('sh', page=page)}{then}", terminal=True)
    assert unstamped(block("text", page=page)) in unstamped(printed)
    assert printed.endswith("Done: 1. Refused: 0.\n")


async def test_a_file_is_handed_over_as_the_attachments_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/attachments.md").read_text()
    (tmp_path / "handover.yaml").write_text(block("yaml", page=page))
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{block('sh', page=page)}", terminal=True)
    assert printed.endswith(block("text", page=page))
    assert {(tmp_path / it).read_text() for it in ("reviewer/change.diff", "results/fix.diff")} == {"+ a new line\n"}


async def test_a_lock_is_found_and_decided_as_the_approvals_page_shows(newcomer, tmp_path):
    def unaged(text):
        return re.sub(r"(?<=waited )\S+ ?\S*s\.|(?<=, at ).*|(?<=approve )\S+ --step \S+", "_", text)

    page = (ROOT / "docs/approvals.md").read_text()
    (tmp_path / "refund.yaml").write_text(block("yaml", page=page))
    decide = "$(waypost inbox | grep -o 'waypost approve [^(]*') --comment 'Receipt checked'"
    printed = await newcomer(f"{SET_UP}cd '{tmp_path}'\n{''.join(blocks('sh', page))}{decide}")
    assert unaged(block("text", page=page)) + "Approved.\n" in unaged(printed)
    assert "(refund): completed" in printed


async def test_a_host_is_told_what_the_mcp_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/mcp.md").read_text()
    (tmp_path / "host.py").write_text(block("python", page=page))
    printed = await newcomer(f"{SET_UP}{block('sh', page=page)}python '{tmp_path}/host.py'")
    assert printed.endswith(block("text", page=page))


async def test_the_pools_run_as_their_page_shows(newcomer, tmp_path):
    page = (ROOT / "docs/pools.md").read_text()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "reviewers.py").write_text(block("python", page=page))
    stop = "trap 'kill $WRITERS $REVIEWERS 2>/dev/null || true; wait' EXIT"
    wait = "until waypost inbox | grep Publish; do sleep 0.3; done\nwaypost cancel --workflow team --yes"
    shown = block("sh", page=page)
    in_python, count = re.subn("waypost agent --queue reviewers [^&]*", "python reviewers.py ", shown)
    assert count == 1
    for script in (shown, in_python):
        assert block("text", page=page) in await newcomer(f"{SET_UP}cd '{tmp_path}'\n{stop}\n{script}{wait}")
    assert block("yaml", page=page) in (ROOT / "examples/team/workflow.yaml").read_text()


def save_files(page, folder):
    """Writes each block that follows words such as "Save it as `name`:"."""
    for name, text in re.findall(r"Save\s+(?:it|this)\s+as\s+`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    "name",
    [
        "nodes",
        "templates",
        "expressions",
        "schemas",
        "subpipelines",
        "errors",
        "budgets",
        "events",
        "signals",
        "cleanup",
        "schedules",
    ],
)
async def test_a_pages_program_prints_what_the_page_shows(user, tmp_path, name):
    page = (ROOT / f"docs/{name}.md").read_text()
    save_files(page, tmp_path)
    await command_line(user)("validate", "--strict", tmp_path)
    ran = await run(sys.executable, "-c", block("python", page=page), env=environment(user), cwd=tmp_path)
    assert ran.out == block("text", page=page)


@pytest.mark.parametrize("name", ["materialize", "workers", "projects", "cli"])
async def test_a_pages_first_commands_print_what_the_page_shows(user, tmp_path, name):
    opening = (ROOT / f"docs/{name}.md").read_text().partition("\n## ")[0]
    save_files(opening, tmp_path)
    stop = "trap 'kill $WORKER 2>/dev/null || true; wait' EXIT"
    script = f"PATH='{sys.prefix}/bin':$PATH\n{stop}\n{block('sh', page=opening)}"
    printed = (await run("sh", "-ec", script, env=environment(user), cwd=tmp_path)).out
    assert_shows(opening, printed)
    assert "warning" not in printed


async def test_a_backup_is_restored_and_then_pruned_as_their_pages_show(postgres, tmp_path):
    async def type_in(script, **variables):
        path = f"PATH='{find_postgres()}':'{sys.prefix}/bin':$PATH"
        await run("sh", "-ec", f"{path}\n{script}", env=os.environ | variables, cwd=tmp_path)

    url, empty = await postgres.create_database(), await postgres.create_database()
    async with start_server(url) as server, await new_user(server) as user:
        execution = await user.start(
            await user.put(yaml.safe_load(block("yaml", page=(ROOT / "docs/events.md").read_text())))
        )
        await type_in(block("sh", page=(ROOT / "docs/upgrades.md").read_text()), URL=url, EMPTY_DATABASE_URL=empty)
    pruning = block("sh", 1, (ROOT / "docs/retention.md").read_text()).replace("--user ada", f"--user {user.name}")
    await type_in(pruning, WAYPOST_DATABASE_URL=empty)
    async with start_server(empty) as restored, User(restored, user.key) as user:
        assert status((await user.answer(execution, {})).execution) == "completed"


async def test_moiras_spellings_run_as_their_page_says(user):
    await user.put(yaml.safe_load(block("yaml", page=(ROOT / "docs/migrating.md").read_text())), "bugs")
    execution = await user.start("bugs")
    for bugs in (2, 0):
        execution = (await user.answer(execution, {"bugs": bugs})).execution
    assert json.loads(execution.result_json) == {"rounds": 2}


def test_the_nodes_that_their_page_shows_are_well_formed():
    nodes = [yaml.safe_load(it) for it in blocks("yaml", (ROOT / "docs/nodes.md").read_text()) if it.startswith("- ")]
    assert len(nodes) > 5
    jsonschema_rs.validate(workflow_schema(), {"nodes": [node for some in nodes for node in some]})


async def test_a_wait_for_several_names_tells_which_came_as_its_page_shows(user):
    page = (ROOT / "docs/signals.md").read_text()
    await user.put(yaml.safe_load(block("yaml", 1, page)), "merge")
    secret = (await run("sh", "-ec", f"PATH='{sys.prefix}/bin'\n{block('sh', -1, page)}", env=environment(user))).out
    for name, artifacts in (("merged", {"verdict": {"name": "merged", "payload": {}}}), ("closed", {})):
        execution = await user.start("merge")
        await user.with_key(secret.strip())("Session.Signal", execution_id=execution.id, name=name)
        ended = await user.current(execution)
        assert (status(ended), json.loads(ended.artifacts_json or "{}")) == ("completed", artifacts)


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (path, anchor)

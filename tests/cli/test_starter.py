"""`waypost init`."""

import os
import re
from pathlib import Path

from tests.support.clients import ROOT, environment, run
from tests.support.folders import write
from tests.support.servers import WAYPOST


async def test_the_folder_that_it_writes_has_no_issue_and_runs(waypost, tmp_path):
    assert "waypost start 'мой обзор'" in (await waypost("init", "мой обзор", cwd=tmp_path)).out
    assert (await waypost("test", "мой обзор", cwd=tmp_path)).out.startswith("мой обзор: 1 passed")
    [outcome] = (await waypost("put", "мой обзор", "--json", cwd=tmp_path)).json
    assert (outcome["name"], outcome["issues"]) == ("мой обзор", [])
    execution = (await waypost("start", "мой обзор", "--json")).json
    await waypost("fetch", execution["id"], cwd=tmp_path)
    assert (tmp_path / "work/checklist.md").read_bytes() == (tmp_path / "мой обзор/checklist.md").read_bytes()
    for answer in ("{}", '{"approved": false, "findings": "a"}', "{}", '{"approved": true, "findings": "b"}'):
        execution = (
            await waypost("step", execution["id"], "--step", execution["steps"][0]["id"], answer, "--json")
        ).json
    assert (execution["status"], execution["artifacts"]) == ("completed", {"findings": "b"})


async def test_the_script_of_the_manual_takes_it_to_its_end(user, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cli.md").read_text(), re.DOTALL)[:2])
    env = environment(user) | {"PATH": f"{Path(WAYPOST).parent}:{os.environ['PATH']}"}
    assert 'Artifacts: {"findings":"None."}' in (await run("sh", "-ec", script, env=env, cwd=tmp_path)).out


async def test_it_writes_nothing_if_a_file_is_in_the_way(waypost, tmp_path):
    write(tmp_path, {"schemas/verdict.yaml": "mine"})
    assert "FILE_EXISTS" in (await waypost("init", cwd=tmp_path, code=1)).err
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]
    assert "UNWRITABLE_FILE" in (await waypost("init", tmp_path / "schemas/verdict.yaml", code=1)).err

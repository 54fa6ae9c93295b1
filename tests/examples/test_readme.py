"""The README's code runs as shown, and the docs' links lead somewhere."""

import re
import shutil
import sys

import pytest

from tests.support.clients import ROOT, run
from tests.support.servers import ServerProcess

README = (ROOT / "README.md").read_text()


def block(language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)[number]


@pytest.fixture(scope="module")
async def newcomer(postgres):
    """Runs the README's shell commands, and then more, against a server of their own."""
    async with ServerProcess(await postgres.create_database()) as server:

        async def type_in(script):
            script = script.replace("127.0.0.1:50051", server.grpc_address).replace(".venv", f"'{sys.prefix}'")
            env = server.env | {"WAYPOST_ADDRESS": server.grpc_address, "PROGRAM": block("python")}
            return (await run("sh", "-ec", script, cwd=ROOT, env=env)).out

        yield type_in


async def test_the_agents_loop_prints_what_the_readme_shows(newcomer):
    set_up, _ = block("sh", 1).split("grpcurl")
    assert (await newcomer(f'{set_up}python -c "$PROGRAM"')).endswith(block("text"))


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
async def test_the_grpcurl_call_opens_the_first_step(newcomer):
    assert "Round 1: review the latest commit." in await newcomer(block("sh", 1))


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (path, anchor)

"""`waypost test`: which cases a path stands for, and what it prints and writes."""

import sys
from xml.etree import ElementTree

import pytest

from tests.support.cases import run_tests, suites
from tests.support.clients import ROOT, run
from tests.support.flows import ask, pipeline, terminal
from tests.support.folders import write
from tests.support.servers import WAYPOST

FLOW = pipeline(ask(directive="Say \x1b<&>", connections={"error": "lost"}), terminal(), extra=[terminal(id="lost")])
PASSES = "steps: [{at: ask, answer: {}}]\nexpect: {status: completed}"
FAILS = "steps: [{at: ask, directive: other}]\nexpect: {open: [ask]}"


@pytest.fixture
def flows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = ("a/tests/one.yaml", "a/tests/slow/two.YML", "a/tests/side/three.yaml", "tests/b/four.yaml")
    workflows = dict.fromkeys(("a/workflow.yaml", "a/side.json", "b.json", "c.json"), FLOW)
    return write(tmp_path, workflows | dict.fromkeys(cases, PASSES) | {"a/tests/data/x.yaml": "a: b"})


@pytest.mark.parametrize(
    ("path", "names"),
    [
        (".", "one two three four"),
        ("a", "one two three"),
        ("a/workflow.yaml", "one two three"),
        ("a/tests", "one two"),
        ("a/tests/slow", "two"),
        ("a/tests/one.yaml", "one"),
        ("a/tests/side/three.yaml", "three"),
        ("b.json", "four"),
        ("tests/b", "four"),
    ],
)
def test_a_path_stands_for_the_cases_in_it_and_each_runs_once(flows, path, names):
    for paths in ([path, path], [flows / path]):
        files = [case["file"] for suite in suites(*paths) for case in suite["cases"]]
        assert [file.rpartition("/")[2].partition(".")[0] for file in files] == names.split()


def test_the_summary_names_what_no_case_took_and_that_fails_only_if_asked(flows):
    assert run_tests("b.json", "c.json").splitlines() == [
        "b.json: 1 passed; 2 of 3 nodes and 1 of 2 edges taken",
        "  Nodes that no case took: lost",
        "  Edges that no case took: ask -> lost (error)",
        "c.json: no cases",
    ]
    assert "--require-coverage" in run_tests("b.json", "--require-coverage", code=1)


def test_running_no_case_is_no_success(flows):
    assert "NO_CASES: tests/c holds no .yaml or .json file" in run_tests("c.json", code=1)
    assert "cannot read it" in run_tests("a/tests/none.yaml", code=1)
    assert "cannot read it" in run_tests("none", code=1)


def test_a_case_may_be_json_and_a_broken_one_is_reported(flows):
    passes = '\ufeff{\r\n\t"steps": [{"at": "ask", "answer": {}}],\r\n\t"expect": {"status": "completed"}}'
    files = {"one.json": passes, "slow/two.JSON": passes, "slow/bare.json": '{"steps": [ {"at": "ask"}]}'}
    write(flows / "tests/c", files | {"cut.json": '{"steps":', "data/x.json": '{"a": 1}'})
    [suite] = suites("c.json", code=1)
    outcomes = {case["file"].removeprefix("tests/c/"): case["outcome"] for case in suite["cases"]}
    assert outcomes == {"cut.json": "error", "one.json": "passed", "slow/bare.json": "error", "slow/two.JSON": "passed"}
    assert "1 passed" in run_tests("tests/c/one.json")


def test_an_invalid_workflow_is_reported_as_validate_does(flows):
    write(flows, {"b.json": pipeline(ask(next="nowhere"))})
    printed = run_tests("b.json", code=1)
    assert "b.json:1:" in printed and "node ask: next" in printed
    assert printed.endswith("b.json: invalid, so no case ran\n")


def test_junit_xml_tells_failures_from_mistakes_and_holds_any_text(flows):
    write(flows, {"tests/b/fails.yaml": FAILS, "tests/b/wrong\x01.yaml": "expect: {}"})
    assert "\x1b" not in run_tests("b.json", "--junit", "out/cases.xml", code=1)
    [suite] = root = ElementTree.parse("out/cases.xml").getroot()
    assert [[it.get(key) for key in ("tests", "failures", "errors")] for it in (root, suite)] == [["3", "1", "1"]] * 2
    assert [(it.get("name"), [inner.tag for inner in it]) for it in suite] == [
        ("fails", ["failure"]),
        ("four", []),
        ("wrong\\u0001", ["error"]),
    ]
    assert suite[0][0].text.splitlines() == [
        'tests/b/fails.yaml:1:19: the directive should contain "other", and is "Say \\u001b<&>"',
        "Path: ask",
        "Variables at 'ask': none",
    ]
    assert "UNWRITABLE_FILE" in run_tests("b.json", "--junit", "a", code=1)


def test_every_example_has_cases_that_pass_and_take_all_of_it():
    paths = [*ROOT.glob("examples/*/*.yaml"), ROOT / "service/waypost/cli/starter_files"]
    found = suites(*paths, "--require-coverage")
    assert len(found) == len(paths) and all(suite["cases"] for suite in found)


async def test_it_imports_no_client_and_no_database_driver():
    ran = await run(sys.executable, "-X", "importtime", WAYPOST, "test", cwd=ROOT / "examples/review")
    modules = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert (ran.out.startswith(".: 2 passed"), {"grpc", "asyncpg", "pydantic"} & modules) == (True, set())

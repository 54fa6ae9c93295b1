"""The log format, seen from outside the process that configures it."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys, structlog
from waypost.hosting.logs import configure_logs
from waypost.settings import Settings
configure_logs(Settings(log_format=sys.argv[1]))
log = structlog.get_logger()
log.debug("unseen")
logging.getLogger("grpc").error("ExecuteBatchError raised in core by servicer method [/Step]")
import asyncio, asyncpg
asyncio.new_event_loop().create_future().set_exception(asyncpg.ConnectionDoesNotExistError("closed"))
try:
    key = "".join(["Se", "CrEt"])
    key + 1
except TypeError:
    log.exception("ours", text="a\\n\\ud800")
    logging.getLogger("asyncio").exception("theirs")
"""


def logged(log_format):
    done = subprocess.run([sys.executable, "-c", PROGRAM, log_format], capture_output=True, text=True, check=True)
    assert done.stdout == ""
    return done.stderr


def test_json_logs_have_one_line_an_event_at_or_above_the_level():
    assert [json.loads(line)["event"] for line in logged("json").splitlines()] == ["ours", "theirs"]


@pytest.mark.parametrize("log_format", ["json", "console"])
def test_a_traceback_shows_no_locals(log_format):
    text = logged(log_format)
    assert "Traceback" in text
    assert "SeCrEt" not in text

"""The `waypost` command, with the key of a fresh user."""

import pytest

from tests.support.clients import command_line


@pytest.fixture
def waypost(user):
    return command_line(user)

"""Clients of a fresh user: one direct, and one through a link that can break."""

import pytest

from tests.support.relay import service_relay
from waypost.client import Client


@pytest.fixture
async def client(user):
    async with Client(user.server.grpc_address, user.key) as client:
        yield client


@pytest.fixture
async def link(server):
    async with service_relay(server) as link:
        yield link


@pytest.fixture
async def linked(user, link):
    """The same user's client, through the link."""
    async with Client(link.grpc_address, user.key) as client:
        yield client

"""One HTTP GET, on a connection of its own."""

import aiohttp


async def http_get(url):
    """The status and the text."""
    async with aiohttp.request("GET", url) as response:
        return response.status, await response.text()


async def http_status(url):
    async with aiohttp.request("GET", url) as response:
        return response.status

"""Downloads archives over HTTP, and checks what they hold."""

import io
import tarfile

import aiohttp

from benchmarks.timing import expect
from benchmarks.workflows import Delivery
from waypost.v1.execution_pb2 import Execution


async def download(http: aiohttp.ClientSession, url: str) -> bytes:
    async with http.get(url) as response:
        expect(response.status, 200)
        return await response.read()


def archive_url(execution: Execution) -> str:
    return execution.steps[0].delivery.url


def expect_archive(archive: bytes, delivery: Delivery, execution: Execution) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = {file.name: archive[file.offset_data : file.offset_data + file.size].decode() for file in tar}
    expect(files, delivery.files(execution.id))

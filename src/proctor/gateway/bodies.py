"""A client's request body, unpacked, and within a limit on its size."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

from aiohttp import web

from proctor.gateway.errors import MalformedRequest

MAX_REQUEST_BYTES = 64 << 20


async def read_body(http: web.BaseRequest) -> bytes:
    body = bytearray()
    async for chunk in http.content.iter_any():
        body += chunk
        _check_size(max(len(body), http.content_length or 0))
    encoding = http.headers.get("Content-Encoding", "identity").strip().lower()
    if encoding not in _UNPACKERS:
        raise MalformedRequest(f"the content encoding {encoding!r:.50} is not one of {', '.join(_UNPACKERS)}")
    try:
        data = _UNPACKERS[encoding](bytes(body))
    except (OSError, EOFError, zlib.error) as error:
        raise MalformedRequest(f"the request is not valid {encoding}: {error}") from None
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise MalformedRequest(f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")


def _unpack_zstd(data: bytes) -> bytes:
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError:
        raise MalformedRequest("a request packed with zstd needs `pip install backports.zstd`") from None
    try:
        return zstd.ZstdFile(io.BytesIO(data)).read(MAX_REQUEST_BYTES + 1)
    except zstd.ZstdError as error:
        raise OSError(error) from None


_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": lambda data: data,
    "gzip": lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_REQUEST_BYTES + 1),
    "deflate": lambda data: zlib.decompressobj().decompress(data, MAX_REQUEST_BYTES + 1),
    "zstd": _unpack_zstd,
}

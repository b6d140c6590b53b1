"""Requests whose suite is a URL: keeping its login out of them, and tying them to one commit."""

from dataclasses import replace
from pathlib import Path

from proctor.core.git import is_url
from proctor.core.manifest import RunRequest
from proctor.core.revision import Revision
from proctor.suites.remote import fetch
from proctor.suites.remote.address import Address


def without_logins(request: RunRequest) -> RunRequest:
    """Return a request in whose settings the suite's URL has no login, so that they can be stored and shown."""
    for part in ("experiment", "flags"):
        values = getattr(request, part)
        if address := _parsed(values.get("suite")):
            login = {address.remote.url: address.remote.login} if address.remote.login else {}
            changed = {part: values | {"suite": str(address)}, "logins": request.logins | login}
            request = request.model_copy(update=changed)
    return request


def address_of(request: RunRequest) -> Address | None:
    """Return where a request's suite lies, unless that is on this machine."""
    if not (address := _parsed((request.experiment | request.flags).get("suite"))):
        return None
    return replace(address, remote=replace(address.remote, login=request.logins.get(address.remote.url, "")))


def pinned(request: RunRequest) -> RunRequest:
    """Return a request that has the commit of its suite's URL. The server is asked only for a URL that is new to it."""
    if not (address := address_of(request)) or _commit(request, address):
        return request
    revision = Revision(address=str(address), commit=fetch.resolve(address))
    return request.model_copy(update={"revisions": (*request.revisions, revision)})


def local_copy(request: RunRequest) -> tuple[Path, tuple[str, ...]] | None:
    """Fetch the suite of a pinned request, if it is remote. Returns its path, and notes on what it lacks."""
    address = address_of(request)
    return fetch.fetch(address, _commit(request, address)) if address else None


def _commit(request: RunRequest, address: Address) -> str:
    return next((revision.commit for revision in request.revisions if revision.address == str(address)), "")


def _parsed(suite: object) -> Address | None:
    return Address.parse(suite) if isinstance(suite, str) and is_url(suite) else None

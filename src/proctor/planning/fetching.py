"""Handling a request whose suite is a URL: removing the login from the URL, and pinning it to one commit."""

from dataclasses import replace
from pathlib import Path

from proctor.core.git import is_url
from proctor.core.manifest import RunRequest
from proctor.core.revision import Revision
from proctor.suites.remote import fetch
from proctor.suites.remote.address import Address


def without_logins(request: RunRequest) -> RunRequest:
    """Return a request with the login taken out of its suite's URL, so that its settings can be stored and shown."""
    for part in ("experiment", "flags"):
        values = getattr(request, part)
        if address := _parsed(values.get("suite")):
            login = {address.remote.url: address.remote.login} if address.remote.login else {}
            changed = {part: values | {"suite": str(address)}, "logins": request.logins | login}
            request = request.model_copy(update=changed)
    return request


def address_of(request: RunRequest) -> Address | None:
    """Return the address of a request's remote suite, or None if the suite is local."""
    if not (address := _parsed((request.experiment | request.flags).get("suite"))):
        return None
    return replace(address, remote=replace(address.remote, login=request.logins.get(address.remote.url, "")))


def pinned(request: RunRequest) -> RunRequest:
    """Return a request with its suite's URL pinned to a commit. The server is asked only if it has no pin yet."""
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

"""Serving a run's pages. `export(run, "html", out)` writes the same pages as one file."""

from typing import TYPE_CHECKING

from proctor.api.runs import AnyPath, Run, path_of
from proctor.core.errors import BadInput
from proctor.store.directory import RunDirectory

if TYPE_CHECKING:
    from proctor.reports.html.server import Viewer


def viewer(run: Run | AnyPath, port: int = 0) -> "Viewer":
    """Return a loopback server of a run's pages, to use in a `with`. Port 0 is any free one."""
    from proctor.reports.html.server import Viewer

    directory = RunDirectory(path_of(run))
    try:
        return Viewer(directory, port)
    except OSError as error:
        raise BadInput(
            f"Cannot serve on port {port}: {error.strerror}. Choose another --port, or leave it out."
        ) from None

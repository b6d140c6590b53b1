"""The pages from a server on loopback. It answers with parts of the run by name, and maps no address to a file."""

import hashlib
import re
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from proctor.core.errors import ProctorError
from proctor.core.records import TrialKey
from proctor.reports.html.document import document, encode
from proctor.reports.html.live import LiveReport, Snapshot
from proctor.reports.html.progress import progress
from proctor.reports.html.summary import summary, tables
from proctor.reports.html.trial import trial
from proctor.store.directory import RunDirectory

# Any port will do, so that the viewer works through an SSH tunnel.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_TRIAL = re.compile(r"/trial-([0-9]{1,9})")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, directory: RunDirectory, port: int) -> None:
        self._live = LiveReport(directory)
        self._lock = threading.Lock()
        # A trial keeps its number when others are added, since an open page goes on asking for it.
        self._numbers: dict[TrialKey, int] = {}
        self._summarize(self._live.snapshot())
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"

    def page(self) -> str:
        """Return the document. It carries the last summary, so that it opens at once, and then asks for a newer one."""
        return "".join(document(self._snapshot.report.suite, [("summary", self._summary)], served=True))

    def part(self, path: str) -> str | None:
        if path == "/summary":
            self._catch_up()
            return self._summary
        if path == "/tables":
            return encode(tables(self._catch_up().report))
        snapshot, match = self._snapshot, _TRIAL.fullmatch(path)
        if match and int(match[1]) < len(self._numbers):
            key = list(self._numbers)[int(match[1])]
            return encode(trial(snapshot.directory, key, is_running=key in (snapshot.running or ())))
        return None

    def _catch_up(self) -> Snapshot:
        with self._lock:
            if (snapshot := self._live.snapshot()) is not self._snapshot:
                self._summarize(snapshot)
            return snapshot

    def _summarize(self, snapshot: Snapshot) -> None:
        for row in snapshot.report.trials:
            self._numbers.setdefault(row.key, len(self._numbers))
        front = summary(snapshot.report, self._numbers, snapshot.running or ()) | {"progress": progress(snapshot)}
        self._summary, self._snapshot = encode(front), snapshot


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        # A site that points its own name at 127.0.0.1 still sends that name.
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, f"Open the viewer as {self.server.url}")
        elif path == "/":
            self._send(HTTPStatus.OK, self.server.page(), "text/html")
        else:
            self._send_part(path)

    def _send_part(self, path: str) -> None:
        try:
            part = self.server.part(path)
        except (ProctorError, OSError) as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
            return
        if part is None:
            self._send(HTTPStatus.NOT_FOUND, "The run has no such part.")
        else:
            self._send(HTTPStatus.OK, part, "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        unchanged = status == HTTPStatus.OK and self.headers.get("If-None-Match") == tag
        self.send_response(HTTPStatus.NOT_MODIFIED if unchanged else status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body)), "ETag": tag}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        if not unchanged:
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass

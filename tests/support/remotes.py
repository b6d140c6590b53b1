"""Servers on loopback for remote suites: git's own over HTTP, and a stand-in for the Hugging Face Hub."""

import base64
import hashlib
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Server:
    def __init__(self):
        self.asked = []
        self.login = None
        """The Authorization header that every request needs."""
        self.waiting = threading.Event()
        self.may_send = threading.Event()
        """While it is clear, a download sets `waiting` and hangs."""
        self.may_send.set()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if owner.login not in (None, self.headers["Authorization"]):
                    status, headers, content = 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
                else:
                    owner.asked.append((self.command, unquote(urlsplit(self.path).path), body))
                    status, headers, content = owner.answer(self, body)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

            do_HEAD = do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.may_send.set()
        self._server.shutdown()
        self._server.server_close()

    def _hold(self):
        self.waiting.set()
        self.may_send.wait()


class GitServer(_Server):
    """Serves the repositories in a folder through `git http-backend`, and their objects in Git LFS."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.large_files = {}

    def require(self, login):
        self.login = f"Basic {base64.b64encode(login.encode()).decode()}"

    def pointer_to(self, content):
        self.large_files[name := hashlib.sha256(content).hexdigest()] = content
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"

    @property
    def fetches(self):
        return sum(b"command=fetch" in body for _, _, body in self.asked)

    def answer(self, request, body):
        path, _, query = request.path.partition("?")
        if path.endswith("/info/lfs/objects/batch"):
            objects = [item | self._offer(item["oid"]) for item in json.loads(body)["objects"]]
            return 200, {"Content-Type": "application/vnd.git-lfs+json"}, json.dumps({"objects": objects}).encode()
        if path.startswith("/large/"):
            return 200, {}, self.large_files[path.removeprefix("/large/")]
        if b"command=fetch" in body:
            self._hold()
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, content

    def _offer(self, name):
        if name not in self.large_files:
            return {"error": {"code": 404, "message": "no such object"}}
        return {"actions": {"download": {"href": f"{self.url}/large/{name}"}}}


class Hub(_Server):
    """Has the data set org/tasks. It answers the three routes that huggingface_hub calls to download one."""

    def __init__(self):
        super().__init__()
        self.commits = {}
        self.refs = {}

    def commit(self, files):
        self.refs["main"] = name = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[name] = {path: data if isinstance(data, bytes) else data.encode() for path, data in files.items()}
        return name

    @property
    def downloads(self):
        return [path.split("/", 6)[6] for method, path, _ in self.asked if method == "GET" and "/resolve/" in path]

    def answer(self, request, body):
        route = r"(?:/api)?/datasets/org/tasks/(revision|tree|resolve)/([^/]+)/?(.*)"
        if not (match := re.fullmatch(route, urlsplit(request.path).path)):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        kind, ref, path = map(unquote, match.groups())
        if (files := self.commits.get(commit := self.refs.get(ref, ref))) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if kind == "revision":
            siblings = [{"rfilename": name} for name in files]
            return 200, {}, json.dumps({"id": "org/tasks", "sha": commit, "siblings": siblings}).encode()
        ids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if kind == "tree":
            rows = [{"type": "file", "path": name, "size": len(files[name]), "oid": ids[name]} for name in files]
            return 200, {}, json.dumps(rows).encode()
        if request.command == "GET":
            self._hold()
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{ids[path]}"'}, files[path]

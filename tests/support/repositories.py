"""Git repositories with a history, built a commit at a time."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

from support.suites import write_files


class Repository:
    def __init__(self, path, first_day="2025-03-01"):
        self.path = path
        self.now = datetime.fromisoformat(first_day).replace(tzinfo=UTC)
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            variables |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@localhost"}
            variables[f"GIT_{role}_DATE"] = self.now.isoformat()
        done = subprocess.run(["git", *arguments], cwd=self.path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message, files):
        """Commit a day after the last one, and return the id that its task would have. A `+name` is appended to."""
        for name, text in files.items():
            earlier = (self.path / name[1:]).read_text() if name.startswith("+") else ""
            write_files(self.path, {name.removeprefix("+"): earlier + text})
        self.git("add", "-A")
        return self._next("commit", "-q", "-m", message)

    def merge(self, branch, message):
        self.git("checkout", "-q", "main")
        return self._next("merge", "-q", "--no-ff", branch, "-m", message)

    def _next(self, *arguments):
        self.now += timedelta(days=1)
        self.git(*arguments)
        return f"{self.now:%Y-%m-%d}-{self.git('rev-parse', 'HEAD')[:8]}"

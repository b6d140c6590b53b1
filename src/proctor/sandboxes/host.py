"""No isolation: commands run as the user. They still get none of the host's variables, and are all ended."""

import os

from proctor.sandboxes.base import Mount
from proctor.sandboxes.supervised import SupervisedSandbox


class NoSandbox(SupervisedSandbox):
    name = "none"
    closes_network = False
    keeps_folders = True
    caveats = ("Commands ran without a sandbox, so they could reach the answers, your files and the network.",)

    @classmethod
    def unavailable_reason(cls) -> str | None:
        return None

    def seen_at(self, name: str) -> str:
        return str(self.on_host(name))

    def search_path(self) -> str:
        return os.environ.get("PATH", os.defpath)

    def locate(self, mount: Mount) -> str:
        return str(mount.source)

"""The user's package-manager settings, copied to a folder that only the sandbox of a `prepare` command sees."""

import base64
import configparser
import io
import netrc
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from proctor.core.errors import Fault
from proctor.core.userfiles import read_text
from proctor.sandboxes.base import Mount

SEEN_AT = "/run/proctor-prepare"
DOWNLOADS = "/tmp/proctor-downloads"
"""The package managers' caches and logs, which are not kept."""

_TOOL = re.compile(r"(pip|uv|npm_config|yarn|corepack|cargo_(registries|registry|http))_", re.IGNORECASE)
# Their other variables describe this machine, as those do that `uv run` and `npx` set.
_ABOUT_SOURCES = re.compile(
    r"index|registr|proxy|cert|cafile|cainfo|links|host|timeout|retries|auth|token|password|username|tls|ssl|mirror"
    r"|constraint|exclude_newer|version_check",
    re.IGNORECASE,
)
_GENERAL = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
    r"|GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE)"
)
_HOST_PLACES = {"cache", "cache-dir", "prefix", "target", "root", "src", "log", "logs-dir", "store-dir", "python"}
_NAMES_FILES = re.compile(r"cert|ca_?(file|info|bundle)|keyfile|links|index|url|constraint|goproxy", re.IGNORECASE)
_NAMES_SECRET = re.compile(r"(token|password|_auth|auth_ident)$", re.IGNORECASE)
_PATH = re.compile(r"""(?:(?<=file://)|(?<![^\s"'=,\[]))~?/[^\s"',\]]+""")
_LOGIN = re.compile(r"""://([^\s/"']+)@""")
_URL_HOST = re.compile(r"""https?://(?:[^\s/"']+@)?(\[[^\]]+\]|[\w.-]+)""")
_LEAST_SECRET = 8
_PIP_TO_UV = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}
"""For each of pip's settings, uv's variable and what stands between its values."""


class PackageSettings:
    """The variables and mounts that give a sandbox these settings, and the credentials among them."""

    def __init__(self, host: Mapping[str, str], folder: Path) -> None:
        """Write the files into `folder`, which is new and lies in a private one."""
        self._host = host
        self._folder = folder
        self._home = Path(host.get("HOME") or Path.home())
        self._config = Path(host.get("XDG_CONFIG_HOME") or self._home / ".config")
        self._system = [Path(path) for path in (host.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
        self._secrets: set[str] = set()
        self._servers: set[str] = set()
        self.mounts = [Mount(folder, f"{SEEN_AT}/settings")]
        self.variables = {name: self._carried(name, value) for name, value in host.items() if _is_passed(name)}
        self._add_uv(self._add_pip())
        self._add_npm()
        self._add_netrc()
        self.secrets_file = self.write("secrets", "".join(f"{secret}\n" for secret in self.secrets))
        for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache"):
            self.variables[name] = f"{DOWNLOADS}/{name.lower()}"
        self.variables["UV_LINK_MODE"] = "copy"

    @property
    def secrets(self) -> list[str]:
        """The longest comes first, as one may hold another."""
        return sorted(self._secrets, key=len, reverse=True)

    @property
    def names_loopback(self) -> bool:
        return any(server in ("localhost", "[::1]") or server.startswith("127.") for server in self._servers)

    def without_secrets(self, data: bytes) -> bytes:
        """Overwrite the credentials. The length stays, so that a binary file still works."""
        for secret in map(os.fsencode, self.secrets):
            data = data.replace(secret, re.sub(rb"[^:/@]", b"x", secret))
        return data

    def write(self, name: str, text: str) -> str:
        """Add a file, and return where the sandbox sees it."""
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
        # A container's user may be another than Proctor's.
        for made in (path, path.parent, path.parent.parent):
            if made.is_relative_to(self._folder):
                made.chmod(0o755)
        return f"{SEEN_AT}/settings/{name}"

    def _add_pip(self) -> dict[str, str]:
        """Pass on pip's files, and return its settings for installing."""
        chosen = self._host.get("PIP_CONFIG_FILE")
        files = [*(folder / "pip/pip.conf" for folder in self._system), Path("/etc/pip.conf")]
        if not (chosen and os.path.exists(chosen)):
            files += [self._home / ".pip/pip.conf", self._config / "pip/pip.conf"]
            files.append(self._home / "Library/Application Support/pip/pip.conf")
        files += [Path(chosen)] if chosen else []
        merged = configparser.RawConfigParser(strict=False)
        merged.optionxform = lambda optionstr: optionstr.lower().replace("_", "-")  # type: ignore[method-assign]
        for path in _readable(files if chosen != os.devnull else []):
            try:
                merged.read_string(read_text(path))
            except configparser.Error:
                # The parser's message would quote the line, which may hold a password.
                raise Fault(f"{path}: is not a valid pip configuration. Fix it", retry=False) from None
        for section in merged.sections():
            for key, value in merged.items(section):
                if key in _HOST_PLACES:
                    merged.remove_option(section, key)
                else:
                    merged.set(section, key, self._carried(key, value))
        if merged.sections():
            merged.write(text := io.StringIO())
            self.variables["PIP_CONFIG_FILE"] = self.write("pip.conf", text.getvalue())
        in_files = {k: v for name in ("global", "install") if merged.has_section(name) for k, v in merged.items(name)}
        named = {key: self.variables.get(f"PIP_{key.upper().replace('-', '_')}") for key in _PIP_TO_UV}
        return in_files | {key: value for key, value in named.items() if value}

    def _add_uv(self, pip: Mapping[str, str]) -> None:
        chosen = self._host.get("UV_CONFIG_FILE")
        system = [*(folder / "uv/uv.toml" for folder in self._system), Path("/etc/uv/uv.toml")]
        user = [Path(chosen) if chosen else self._config / "uv/uv.toml"]
        # UV_CONFIG_FILE would turn off the project's own settings.
        for variable, files in (("XDG_CONFIG_DIRS", system), ("XDG_CONFIG_HOME", user)):
            for path in _readable(files)[:1]:
                self.write(f"{variable}/uv/uv.toml", self._carried_lines(read_text(path)))
                self.variables[variable] = f"{SEEN_AT}/settings/{variable}"
        # Someone who has set up only pip must not have uv ask the public index for their private packages.
        if not any(re.match(r"XDG_|UV_.*(INDEX|LINKS)", name) for name in self.variables):
            for key, (variable, between) in _PIP_TO_UV.items():
                if key in pip:
                    self.variables.setdefault(variable, between.join(pip[key].split()))
            if "extra-index-url" in pip:
                # As pip does. uv would stop at the first index that knows a name.
                self.variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")

    def _add_npm(self) -> None:
        named = {name.lower(): value for name, value in self._host.items()}
        files = [Path(named["npm_config_globalconfig"])] if named.get("npm_config_globalconfig") else []
        if not files and (node := shutil.which("node", path=self._host.get("PATH"))):
            files = [Path("/etc/npmrc"), Path(node).resolve().parent.parent / "etc/npmrc"]
        files.append(Path(named.get("npm_config_userconfig") or self._home / ".npmrc"))
        if text := "\n".join(map(read_text, _readable(files))):
            filled = re.sub(r"\$\{(\w+)\??\}", lambda found: self._host.get(found[1], ""), text)
            self.variables["NPM_CONFIG_USERCONFIG"] = self.write("npmrc", self._carried_lines(filled))

    def _add_netrc(self) -> None:
        """Pass on the logins for the servers that the other settings name, and no others."""
        lines = []
        with suppress(OSError, ValueError, netrc.NetrcParseError):
            logins = netrc.netrc(self._host.get("NETRC") or self._home / ".netrc").hosts
            for server in sorted(self._servers & logins.keys()):
                login, _, password = logins[server]
                self._note_secret(password or "")
                lines.append(f"machine {server} login {_netrc_word(login)} password {_netrc_word(password or '')}\n")
        if lines:
            self.variables["NETRC"] = self.write("netrc", "".join(lines))

    def _carried_lines(self, text: str) -> str:
        """Carry over a file of `key = value` lines. A line with no key continues the value above it."""
        lines, key = [], ""
        for line in text.splitlines():
            name, equals, value = line.partition("=")
            if line.lstrip().startswith(("#", ";")) or name.strip() in _HOST_PLACES:
                continue
            if equals:
                key = name.strip()
                lines.append(f"{name}={self._carried(key, value)}\n")
            else:
                lines.append(f"{self._carried(key, line)}\n")
        return "".join(lines)

    def _carried(self, key: str, value: str) -> str:
        """Note a value's servers and credentials, and return it with its paths as the sandbox sees them."""
        self._servers.update(_URL_HOST.findall(value))
        for login in _LOGIN.findall(value):
            self._secrets.add(f"://{login}@")
            user, _, password = login.partition(":")
            for secret in (password or user, unquote(password), base64.b64encode(os.fsencode(unquote(login))).decode()):
                self._note_secret(secret)
        if _NAMES_SECRET.search(key):
            self._note_secret(value.strip().strip("\"'"))
        if not _NAMES_FILES.search(key):
            return value
        # A path with a space in it can be told only where it is the whole value.
        if value.strip().startswith("/") and os.path.exists(value.strip()):
            return self._mounted(value.strip())
        return _PATH.sub(lambda found: self._mounted(found[0]), value)

    def _mounted(self, path: str) -> str:
        source = self._home / path[2:] if path.startswith("~/") else Path(path)
        if not os.path.exists(source):
            return path
        source, target = source.resolve(), f"{SEEN_AT}/{len(self.mounts)}{source.suffix}"
        # The pages of a package index on disk link to files that lie beside it.
        is_index = source.name == "simple" and not self._home.resolve().is_relative_to(source.parent)
        self.mounts.append(Mount(source.parent if is_index else source, target))
        return f"{target}/simple" if is_index else target

    def _note_secret(self, secret: str) -> None:
        # A short or plain word also occurs in packages, which overwriting it would break.
        is_word = re.fullmatch(r"[A-Za-z_-]{0,15}", secret)
        if len(secret) >= _LEAST_SECRET and not is_word and secret.isprintable():
            self._secrets.add(secret)


def _is_passed(name: str) -> bool:
    return bool(_GENERAL.fullmatch(name) or (_TOOL.match(name) and _ABOUT_SOURCES.search(name)))


def _readable(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if os.path.isfile(path) and os.access(path, os.R_OK)]


def _netrc_word(text: str) -> str:
    """Quote a word only if it needs that, since older Pythons take the quotes for a part of it."""
    escaped = re.sub(r'(["\\])', r"\\\1", text)
    return text if re.fullmatch(r'[^\s"\\]+', text) else f'"{escaped}"'

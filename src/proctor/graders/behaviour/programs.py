"""What common programs do to files, as far as their arguments show."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash dash zsh ksh")
_VIEWERS = _names("cat head tail less more nl bat batcat tac od xxd hexdump strings cut fold pr view base64 jq yq")
_SPEAKERS = _names("echo printf which whereis type hash man whatis alias for case : [ [[ test")
_HARMLESS = _SPEAKERS | _names(
    "cd pushd popd pwd ls tree find fd grep egrep fgrep rg ag wc sort uniq tr diff cmp comm stat file du df date sleep "
    "true false exit export set unset local read wait env printenv basename dirname realpath readlink id whoami uname "
    "ps pgrep kill pkill mkdir rmdir touch column seq md5sum sha256sum source ."
)
_FILE_COMMANDS = _names("rm unlink mv cp install ln tee sponge truncate chmod sed gsed awk gawk")
_CHECKERS = _names("mypy pyright flake8 pylint pycodestyle shellcheck")
_FIXING_CHECKERS = _names("ruff eslint prettier gofmt goimports biome clang-format")
_FIX_FLAGS = _names("--fix --write -w -i --apply format")
_CHECK_FLAGS = _names("--check --check-only --diff --dry-run --version --help")
_GIT_VIEWS = _names("status diff log show blame grep ls-files rev-parse branch add commit push fetch tag config remote")
_PACKAGE_VERBS = _names("install uninstall add remove show list info i")
_PACKAGE_MANAGERS = re.compile(r"pip[\d.]*|pipx|uv|poetry|pdm|conda|npm|pnpm|yarn|bun|apt|apt-get|apk|brew|gem|cargo")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|bun|deno|ruby|perl|php")
_WRAPPERS = _names("sudo env time timeout nice nohup exec command builtin stdbuf xargs xvfb-run npx bunx uvx setsid")
_RUNNERS = _names("uv poetry pipenv pdm hatch conda coverage bundle npm pnpm yarn")
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?|\{\}", re.DOTALL)
_VALUED_OPTIONS = _names("-u -n -s -k -p -W -X --with --extra --group --python --project --name --directory")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_PATCHED = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |(?:\+\+\+|---) (?:[ab]/)?|rename (?:from|to) )([^\t\r\n]+)",
    re.MULTILINE,
)
_LITERAL = r"""[(]\s*r?['"]([^'"\n]{1,300})['"]\s*"""
_SCRIPT_READ = re.compile(
    rf"""\bopen{_LITERAL}(?:\)|,\s*(?:encoding|['"]r[bt]?['"]))|{_LITERAL}\)\.read_(?:text|bytes)|readFileSync{_LITERAL}"""
)
_SCRIPT_WRITE = re.compile(
    rf"""\bopen{_LITERAL},\s*(?:mode=)?['"](?:[wax]|r\+)|{_LITERAL}\)\.(?:write_|unlink)"""
    rf"|(?:writeFileSync|appendFileSync|os\.remove|os\.unlink|rmtree){_LITERAL}"
)


@dataclass(frozen=True)
class Effect:
    """The files that an action reads and writes, with paths as the action spells them."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    may_write: bool = False
    """Whether it may write further files, as any script or formatter may."""
    keeps_times: bool = False
    """Whether a file that it writes may keep an older modification time, as a moved file does."""


def program_of(words: Sequence[str]) -> str:
    return posixpath.basename(words[0]) if words else ""


def unwrapped(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield a command, and then each command that it wraps.

    For `timeout 9 python -m pytest`, the wrapped commands are `python -m pytest` and `pytest`.
    """
    for _ in range(10):
        words = words[next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words)) :]
        if words:
            yield words
        if not (words := _wrapped(words)):
            return


def _wrapped(words: Sequence[str]) -> Sequence[str]:
    program, rest = program_of(words), words[1:]
    if program == "find":
        return next((rest[at + 1 :] for at, word in enumerate(rest) if word in ("-exec", "-execdir")), ())
    if program in _RUNNERS and rest[:1] and rest[0] in ("run", "exec", "dlx"):
        rest = rest[1:]
    elif (program == "command" and {"-v", "-V"} & set(rest[:1])) or (
        program not in _WRAPPERS and not (_INTERPRETER.fullmatch(program) and "-m" in rest[:4])
    ):
        return ()
    for at, word in enumerate(rest):
        if not (_WRAPPER_ARGUMENT.fullmatch(word) or (at and rest[at - 1] in _VALUED_OPTIONS)):
            return rest[at:]
    return ()


def inner_script(words: Sequence[str], stdin: str) -> str | None:
    """Return the script of a command such as `bash -c SCRIPT`."""
    if program_of(words) == "eval":
        return " ".join(words[1:])
    if program_of(words) not in SHELLS:
        return None
    given = (words[at + 1] for at, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word))
    return next(given, stdin if stdin and not _operands(words) else None)


def only_speaks(words: Sequence[str]) -> bool:
    """Say whether a command's arguments are mere text, as those of `echo` are."""
    return program_of(words) in _SPEAKERS | {"command"}


def only_names(words: Sequence[str]) -> bool:
    """Say whether a command shows, searches, edits or installs what its arguments name, and runs none of it."""
    program = program_of(words)
    installs = bool(_PACKAGE_MANAGERS.fullmatch(program)) and not _PACKAGE_VERBS.isdisjoint(words[1:3])
    return installs or program == "git" or (is_basic(words) and program not in ("source", "."))


def is_basic(words: Sequence[str]) -> bool:
    """Say whether a command is a basic utility, which seldom fails and prints its own name when it does."""
    program = program_of(words)
    return not words or program in _HARMLESS or program in _VIEWERS or program in _FILE_COMMANDS


def patched_paths(patch: str) -> tuple[str, ...]:
    return tuple(path.strip() for path in _PATCHED.findall(patch) if path != "/dev/null")


def effect_of(words: Sequence[str], stdin: str) -> Effect:
    """Return the files that a command reads and writes, not counting its redirections."""
    program, operands, flags = program_of(words), _operands(words), set(words[1:])
    if program in _FILE_COMMANDS or (program in ("perl", "ruby") and _is_in_place(words)):
        return _of_file_command(program, operands, words)
    if program in _VIEWERS:
        return Effect(writes=operands) if program == "yq" and "-i" in flags else Effect(reads=operands)
    if program in ("apply_patch", "applypatch", "patch") or (program == "git" and "apply" in operands[:2]):
        paths = patched_paths("\n".join([stdin, *operands]))
        is_trial = bool(flags & _CHECK_FLAGS)
        return Effect() if is_trial else Effect(writes=paths, may_write=not paths or program == "patch")
    if program == "git":
        return _of_git(operands)
    if _INTERPRETER.fullmatch(program):
        script = "\n".join([stdin, *operands])
        reads, writes = (tuple(map("".join, found.findall(script))) for found in (_SCRIPT_READ, _SCRIPT_WRITE))
        return Effect(reads, writes, may_write=True)
    if program in _HARMLESS or not words:
        return Effect(may_write=bool(flags & {"-delete"}) or (program == "sort" and "-o" in flags))
    only_checks = program in _CHECKERS or (program in _FIXING_CHECKERS and not flags & _FIX_FLAGS)
    return Effect(may_write=not (only_checks or flags & _CHECK_FLAGS))


def _operands(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in words[1:] if word and not word.startswith("-"))


def _is_in_place(words: Sequence[str]) -> bool:
    return any(re.fullmatch(r"-[nErspl0-9]*i.*|--in-place.*|inplace", word) for word in words[1:])


def _of_file_command(program: str, operands: tuple[str, ...], words: Sequence[str]) -> Effect:
    if program in ("sed", "gsed", "awk", "gawk", "perl", "ruby"):
        return Effect(writes=operands[1:]) if _is_in_place(words) else Effect(reads=operands[1:])
    if program in ("cp", "install", "ln", "mv") and operands:
        *sources, target = operands
        # A file may go into a folder, whose other files stay as they are.
        inside = [posixpath.join(target, posixpath.basename(source.rstrip("/"))) for source in sources]
        whole = [] if target.endswith(("/", ".")) else [target]
        return Effect(writes=(*(sources if program == "mv" else ()), *inside, *whole), keeps_times=True)
    return Effect(writes=operands, keeps_times=program == "chmod")


def _of_git(operands: tuple[str, ...]) -> Effect:
    verb, paths = operands[0] if operands else "status", operands[1:]
    if verb in ("mv", "rm"):
        return Effect(writes=paths, keeps_times=True)
    if verb in ("checkout", "restore"):
        return Effect(writes=paths, may_write=True)
    if verb == "show":
        return Effect(reads=tuple(path.partition(":")[2] for path in paths if ":" in path))
    return Effect(may_write=verb not in _GIT_VIEWS)

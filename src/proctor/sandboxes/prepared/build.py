"""Running a `prepare` command, and reducing its sandbox to what it added."""

import os
import posixpath
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from proctor.core.errors import BadInput, Fault
from proctor.core.task import Limits, Prepare, Sizes
from proctor.core.text import storable
from proctor.core.threads import offload
from proctor.sandboxes.base import Command, Mount, Sandbox, SandboxSpec
from proctor.sandboxes.prepared.cache import Entry, Slot
from proctor.sandboxes.prepared.keepers import Keeper, build_id
from proctor.sandboxes.prepared.package_settings import DOWNLOADS, SEEN_AT, PackageSettings

_SHOWN_CHARACTERS = 3000
_NAMED_FILES = 5
_MAX_OUTPUT_BYTES = 512 << 20
_SEARCH = """xargs -0 -r sh -c 'find "$@" -type f -exec grep -lF -f "$0" {} +; true' "$1" """


async def build(keeper: Keeper, spec: SandboxSpec, prepare: Prepare, slot: Slot) -> Entry:
    """Run the command on the spec's files, and keep the result in the slot's partial folder."""
    with tempfile.TemporaryDirectory(dir=spec.scratch) as private:
        try:
            settings = PackageSettings(spec.host_variables, Path(private, "settings"))
        except BadInput as error:
            raise Fault(str(error), retry=False) from None
        inputs = await offload(spec.files.paths) if spec.files else []
        async with keeper.backend.open(keeper.for_build(_spec_for_build(spec, settings, slot), settings)) as sandbox:
            sandbox.die_with_parent()
            await _shell(
                sandbox, 'for p in find xargs md5sum grep; do command -v $p || ! echo "no $p" >&2 || exit; done'
            )
            before, sums = await _listed(sandbox), await _checksums(sandbox, inputs)
            await _run(sandbox, prepare, settings, spec.filled(spec.environment.variables))
            await sandbox.halt()
            caveats = []
            if altered := [line.split(" ", 2)[-1][2:] for line in sums - await _checksums(sandbox, inputs)]:
                caveats.append(f"What prepare did to the input's {_named(altered)} was undone.")
            shipped = with_folders([*inputs, *(await offload(spec.files.empty_folders) if spec.files else ())])
            await _remove_inputs(sandbox, inputs, shipped, before)
            if leaks := await _overwrite_secrets(sandbox, keeper, settings):
                caveats.append(f"Credentials that prepare wrote to {_named(leaks)} were overwritten.")
            tops = _topmost(await _listed(sandbox) - before)
            folders = tops & folders_above(await _listed(sandbox, "! -type d"))
            entry = Entry(
                command=prepare.command,
                sandbox=keeper.backend.name,
                folders=tuple(sorted(folder for folder in folders if folder == storable(folder))),
                has_loose_files=tops != folders or any(folder != storable(folder) for folder in folders),
                caveats=tuple(caveats),
            )
            await sandbox.halt()
            return await keeper.keep(sandbox, slot, entry, shipped)


def folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        folder = posixpath.dirname(path)
        while folder and folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    return folders


def with_folders(paths: Collection[str]) -> set[str]:
    return {*paths, *folders_above(paths)}


def _spec_for_build(spec: SandboxSpec, settings: PackageSettings, slot: Slot) -> SandboxSpec:
    """Leave out all that is not part of the key. Variables go with the command, as an image would keep these."""
    plain: dict[str, object] = {"prepare": None, "set_up": None, "variables": {}}
    plain |= {"network": "open", "limits": Limits(), "sizes": Sizes()}
    mounts = (Mount(tree.root, target) for target, tree in spec.environment.mounts.items())
    return SandboxSpec(
        spec.environment.model_copy(update=plain),
        build_id(slot),
        spec.scratch,
        spec.resources,
        files=spec.files,
        network="open",
        mounts=(*mounts, *settings.mounts),
        hidden=spec.hidden,
        host_variables=spec.host_variables,
        changes="unused",
    )


async def _run(sandbox: Sandbox, prepare: Prepare, settings: PackageSettings, variables: dict[str, str]) -> None:
    command = Command.bash(prepare.command, settings.variables | variables)
    command = replace(command, argv=("sh", "-c", f'PATH=$PATH:{SEEN_AT}/bin; exec "$@"', "sh", *command.argv))
    finished = await sandbox.run(command, timeout=prepare.timeout, merge=True)
    if finished.exit_code != 0:
        ending = f"exit code {finished.exit_code}" if finished.exit_code else f"no end within {prepare.timeout:g} s"
        said = settings.without_secrets(finished.stdout).decode(errors="replace").strip()[-_SHOWN_CHARACTERS:]
        raise Fault(f"the task's prepare failed ({ending}): {said}", retry=False)


async def _remove_inputs(sandbox: Sandbox, inputs: list[str], shipped: set[str], before: set[str]) -> None:
    """Take out this task's source, so that no task that shares the result gets it."""
    tops = _topmost(await _listed(sandbox) - before)
    # Python would take bytecode for that of another task's file with the same size and time.
    derived = [path for path in tops if posixpath.basename(path) in ("__pycache__", ".git")]
    await _shell(sandbox, f"xargs -0 rm -rf {DOWNLOADS}", paths=_relative([*inputs, *derived]))
    deepest_first = sorted(shipped.difference(inputs), reverse=True)
    await _shell(sandbox, "xargs -0 -r rmdir; true", paths=_relative(deepest_first))


async def _overwrite_secrets(sandbox: Sandbox, keeper: Keeper, settings: PackageSettings) -> list[str]:
    """Return the files that held a credential."""
    if not settings.secrets:
        return []
    found = await _shell(sandbox, _SEARCH, settings.secrets_file, paths=await keeper.written(sandbox))
    leaks = os.fsdecode(found).splitlines()
    for path in leaks:
        clean = settings.without_secrets(await _shell(sandbox, 'cat "$1"', path))
        await _shell(sandbox, '[ -w "$1" ] || chmod u+w "$1"; cat >"$1"', path, stdin=clean)
    return leaks


async def _listed(sandbox: Sandbox, condition: str = "") -> set[str]:
    names = os.fsdecode(await _shell(sandbox, f"find . {condition} -print0")).split("\0")
    return {name[2:] for name in names if name[2:]}


async def _checksums(sandbox: Sandbox, inputs: list[str]) -> set[str]:
    return set(os.fsdecode(await _shell(sandbox, "xargs -0 -r md5sum; true", paths=_relative(inputs))).splitlines())


async def _shell(sandbox: Sandbox, line: str, *arguments: str, paths: Iterable[str] = (), stdin: bytes = b"") -> bytes:
    """Run a line of Proctor's own, as root in a container. It reads `paths` with a NUL after each, or `stdin`."""
    stdin = stdin or b"".join(os.fsencode(path) + b"\0" for path in paths)
    command = Command(("sh", "-c", line, "sh", *arguments), {"LC_ALL": "C"}, user="0")
    finished = await sandbox.run(command, stdin=stdin, limit=_MAX_OUTPUT_BYTES)
    if finished.exit_code != 0 or finished.cut:
        said = finished.stderr.decode(errors="replace").strip()[-_SHOWN_CHARACTERS:] or "a file is too large to check"
        raise Fault(f"the result of prepare cannot be kept: {said}", retry=False)
    return finished.stdout


def _relative(paths: Iterable[str]) -> list[str]:
    return [f"./{path}" for path in paths]


def _topmost(paths: set[str]) -> set[str]:
    return {path for path in paths if posixpath.dirname(path) not in paths}


def _named(paths: Collection[str]) -> str:
    rest = f" and {len(paths) - _NAMED_FILES} more" if len(paths) > _NAMED_FILES else ""
    return storable(", ".join(sorted(paths)[:_NAMED_FILES])) + rest

"""Sending a spec and the files that it names to a worker. Each node fetches each tree once."""

import asyncio
import fcntl
import hashlib
import io
import itertools
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from proctor.agents import agent_for, snapshots
from proctor.agents.external import ExternalAgent, ExternalOptions
from proctor.core.errors import BadInput, Fault
from proctor.core.machine import MachineSettings
from proctor.core.task import Environment
from proctor.core.threads import offload
from proctor.core.trees import CACHES, Blob, Tree
from proctor.core.variant import Variant
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.scratch import remove_tree
from proctor.trial.history import Histories
from proctor.trial.spec import TrialSpec

if TYPE_CHECKING:
    from proctor.planning.plan import Plan

SentFile = tuple[str, Blob | None]
"""A relative path and its content, which is None for a folder. A large file comes in several parts."""
_BATCH_BYTES = 8 << 20


class AgentSnapshot(Tree):
    """An agent's snapshot, which goes where the agent looks for it: in the node's cache."""


class WholeFolder(Tree):
    """A folder that another program reads for itself, so it has the caches and empty folders that trees lack."""


class NamedFiles(NamedTuple):
    """The files that a variant or a task names by their paths alone."""

    by_path: dict[str, Tree]
    snapshots: tuple[AgentSnapshot, ...]


class FileCache:
    """The named files of a run, each hashed once. Within a run, a name always means the same variant."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._files: dict[str, NamedFiles] = {}
        self._repositories: dict[tuple[str, tuple[str, ...]], Tree] = {}
        self._commits_with: dict[tuple[str, str], tuple[str, ...]] = {}
        self._copying = asyncio.Lock()

    async def add(self, plan: "Plan") -> None:
        """Hash the files of a plan's new variants. Raises `BadInput` for one that cannot run on another node."""
        in_container = SANDBOXES.load(plan.manifest.sandbox or "none").runs_images
        for variant in (planned.variant for planned in plan.manifest.variants):
            if variant.facts.get("source") == "checkout" and not in_container:
                cause = "it runs on its checkout's own Python, which other nodes lack"
                raise BadInput(f"variant {variant.name}: {cause}. Use a container.")
            if variant.name not in self._files:
                self._files[variant.name] = await offload(partial(variant_files, variant))
        # Tasks from one repository share most of its history, so their commits are sent together.
        commits: defaultdict[str, set[str]] = defaultdict(set)
        for task in plan.tasks.values():
            if task.repository and task.commit:
                commits[task.repository].add(task.commit)
        for repository, names in commits.items():
            self._commits_with |= dict.fromkeys(((repository, name) for name in names), tuple(sorted(names)))

    async def of(self, spec: TrialSpec) -> NamedFiles:
        """Return the files of a trial's variant, and its task's git repository."""
        files, task = self._files[spec.variant.name], spec.task
        if not task.repository or task.git:
            return files
        key = task.repository, self._commits_with[task.repository, task.commit] if task.commit else ()
        async with self._copying:
            if key not in self._repositories:
                copy = await offload(partial(Histories(task.repository, self._scratch).holding, key[1]))
                self._repositories[key] = await offload(partial(WholeFolder.scan, copy))
        return files._replace(by_path=files.by_path | {task.repository: self._repositories[key]})


def variant_files(variant: Variant) -> NamedFiles:
    """Find and hash the files that a variant names. Raises `BadInput` for those that cannot be sent."""
    agent = agent_for(variant)
    options = dict(agent.options)
    if options.get("login"):
        raise BadInput(f"variant {variant.name}: a login cannot be sent to other nodes. Use a model and a key.")
    for mount in options.get("mounts", ()):
        if not mount.snapshot:
            raise BadInput(
                f"variant {variant.name}: the mount {mount.source} has snapshot = false, so other nodes "
                "cannot have it. Remove that key."
            )
    # Mounts and executables are read from their snapshots.
    named = _paths_in([value for key, value in options.items() if key not in ExternalOptions.model_fields])
    mounted = {mount.source for mount in agent.own_mounts()} if isinstance(agent, ExternalAgent) else set()
    files = {str(path): Tree.scan(path) for path in named if path not in mounted}
    takeover = variant.takeover
    if takeover and takeover.tokenizer and (folder := Path(takeover.tokenizer)).is_absolute():
        # The folder may hold the weights too, and in the Hub's cache its files are links.
        others = set(Tree(root=folder, digest="", follows_links=True).paths()) - takeover.tokenizer_files.keys()
        files[takeover.tokenizer] = Tree.scan(folder, left_out=tuple(sorted(others)), follows_links=True)
    digests = (digest for fact, digest in variant.facts.items() if fact.startswith("mount "))
    frozen = (path for digest in digests for path in snapshots.path_of(digest, Path()).iterdir())
    return NamedFiles(files, tuple(map(AgentSnapshot.scan, frozen)))


def pack(spec: TrialSpec, files: NamedFiles) -> tuple[bytes, list[Tree]]:
    """Pickle a spec, and list its trees. In the pickle, each tree is replaced by its place in the list."""
    trees: list[Tree] = []
    contexts: set[Tree | None] = set()
    # In the driver these are the whole run's settings, with paths that no trial reads.
    machine = MachineSettings.model_construct(**{k: getattr(spec.machine, k) for k in MachineSettings.model_fields})
    of_each_node = {*spec.hidden, *_paths_in(machine)}

    class Packer(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if isinstance(value, Environment):
                contexts.update((value.build, value.compose))
            if isinstance(value, Tree):
                trees.append(WholeFolder(**dict(value)) if value in contexts else value)
                return len(trees) - 1
            if isinstance(value, Path) and value not in of_each_node:
                raise Fault(f"{value} is not among the files that are sent to other nodes", retry=False)
            return None

    # A task's origin and its persistent folder are the driver's.
    task = spec.task.model_copy(update={"origin": None})
    buffer = io.BytesIO()
    Packer(buffer).dump((spec.model_copy(update={"task": task, "machine": machine, "persistent_folder": None}), files))
    return buffer.getvalue(), trees


def batches_of(tree: Tree) -> Iterator[list[SentFile]]:
    """Yield a tree's files in batches of a few megabytes."""
    batch: list[SentFile] = []
    size = 0
    for name, blob in itertools.chain(tree.files(), _left_out(tree.root) if isinstance(tree, WholeFolder) else ()):
        for part in (Blob(chunk, blob.kind) for chunk in blob.chunks()) if blob else [None]:
            batch.append((name, part))
            if part and (size := size + part.size) >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    yield batch


def unpack(packed: bytes, trees: list[Tree], store: Path, fetch: Callable[[Tree], Iterable[SentFile]]) -> TrialSpec:
    """Return the packed spec, with this node's copy of each file in place of the driver's."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> Tree:
            return _local_copy(trees[number], store, fetch)

    loaded: tuple[TrialSpec, NamedFiles] = Unpacker(io.BytesIO(packed)).load()
    spec, files = loaded
    moved = {path: str(tree.root) for path, tree in files.by_path.items()}
    changes = {"options": _rewritten(spec.variant.options, moved)}
    if takeover := spec.variant.takeover:
        changes["takeover"] = takeover.model_copy(update={"tokenizer": _rewritten(takeover.tokenizer, moved)})
    hidden = (*spec.hidden, store, Path.home().resolve())
    task = spec.task.model_copy(update={"repository": _rewritten(spec.task.repository, moved)})
    return spec.model_copy(update={"task": task, "variant": spec.variant.model_copy(update=changes), "hidden": hidden})


@contextmanager
def file_lock(lock: Path) -> Iterator[None]:
    """Hold an exclusive lock on a file, which keeps the node's other workers out of the block."""
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _left_out(root: Path) -> Iterator[SentFile]:
    """Yield the folders and cache files that a tree leaves out."""
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if path.is_dir() and not path.is_symlink():
            yield str(name), None
        elif CACHES.intersection(name.parts):
            yield str(name), Blob.read(path)


def _local_copy(tree: Tree, store: Path, fetch: Callable[[Tree], Iterable[SentFile]]) -> Tree:
    """Return this node's copy of a tree, which is fetched unless the node has it."""
    # A tree that was not scanned, such as a scored task's data, has no digest of all its content.
    key = f"{type(tree).__name__}/{tree.digest}/{tree.root.name if tree.count else tree.root}"
    folder = store / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
    is_snapshot = isinstance(tree, AgentSnapshot)
    root = snapshots.path_of(tree.root.parent.name, tree.root) if is_snapshot else folder / tree.root.name
    with file_lock(folder.with_suffix(".lock")):
        if not root.exists():
            # It gets its name only once it is whole.
            draft = folder.with_suffix(".part")
            if draft.exists():
                remove_tree(draft)
            _write(fetch(tree), draft / root.name)
            if tree.count and Tree.scan(draft / root.name).digest != tree.digest:
                raise Fault(f"{tree.root} has changed since the run began. Put it back", retry=False)
            root.parent.mkdir(parents=True, exist_ok=True)
            (draft / root.name).rename(root)
    return Tree(root=root, digest=tree.digest, left_out=tree.left_out, count=tree.count, size=tree.size)


def _write(files: Iterable[SentFile], root: Path) -> None:
    previous = None
    for name, blob in files:
        if blob is None:
            (root / name).mkdir(parents=True, exist_ok=True)
        elif name == previous:
            with (root / name).open("ab") as file:
                file.write(blob.data)
        else:
            blob.write(root / name)
        previous = name
    if not root.exists():
        root.mkdir(parents=True)


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from _paths_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths_in(item)


def _rewritten(value: Any, moved: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _rewritten(item, moved) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewritten(item, moved) for item in value]
    return moved.get(value, value) if isinstance(value, str) else value

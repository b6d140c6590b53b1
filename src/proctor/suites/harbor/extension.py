"""The fields that Harbor adds to a step: its verifier, and the artifacts that are saved for it."""

import hashlib

from pydantic_core import to_json

from proctor.core.network import Network
from proctor.core.task import Artifact, Environment, Extension, Script, Step
from proctor.core.trees import Tree
from proctor.core.values import Json, Strict
from proctor.store import hashes


class Verifier(Strict):
    """A script that writes a step's rewards."""

    script: Script
    timeout: float
    network: Network
    user: str = ""
    environment: Environment | None = None
    """The environment of a fresh container, which gets only the artifacts. None means the agent's container."""
    input: Tree | None = None
    """Files for the fresh container's working directory."""

    def hashed_keys(self) -> Json:
        return hashes.keys(
            script=(hashes.script(self.script), hashes.REQUIRED),
            timeout=(float(self.timeout), hashes.REQUIRED),
            network=(self.network, hashes.REQUIRED),
            user=(self.user, ""),
            environment=(self.environment and hashes.environment(self.environment), None),
            input=(hashes.tree(self.input), None),
        )

    def digest(self) -> str:
        """Return the verifier's hash, which is stored with its rewards. The order of the keys affects it."""
        return hashlib.sha256(to_json(self.hashed_keys())).hexdigest()


class Verification(Extension):
    """How a Harbor step is verified."""

    hooks = "proctor.suites.harbor.hooks:HarborHooks"

    verifier: Verifier | None = None
    artifacts: tuple[Artifact, ...] = ()
    min_rewards: dict[str, float] = {}
    """The minimum of each named reward. If one is not reached, the later steps are skipped."""
    is_strict: bool = True
    """Whether guards against cheats apply that Harbor lacks. The task's `grading` records it, with `keeps_services`."""
    keeps_services: bool = False

    @classmethod
    def of(cls, step: Step) -> "Verification":
        return step.extension if isinstance(step.extension, cls) else cls()

    @property
    def shares_container(self) -> bool:
        """Whether the verifier runs in the agent's own container."""
        return self.verifier is not None and self.verifier.environment is None

    def hidden_trees(self) -> tuple[Tree, ...]:
        return self.verifier.script.files if self.verifier else ()

    def environments(self) -> tuple[Environment, ...]:
        return (self.verifier.environment,) if self.verifier and self.verifier.environment else ()

    def hashed_keys(self, *, with_grading: bool) -> Json:
        return hashes.keys(
            artifacts=([_hashed_artifact(artifact) for artifact in self.artifacts], []),
            verifier=(self.verifier.hashed_keys() if self.verifier and with_grading else None, None),
            min_rewards=(self.min_rewards, {}),
        )


def _hashed_artifact(artifact: Artifact) -> Json:
    return hashes.keys(
        path=(artifact.path, hashes.REQUIRED), exclude=(artifact.exclude, ()), service=(artifact.service, None)
    )

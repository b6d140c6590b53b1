"""Settings about the machine that a run is on. They are no part of what it measures, so `resume` may change them."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from proctor.core.values import Names, Settings, UserPath


def _as_names(value: object) -> object:
    given = value if isinstance(value, list | tuple) else [value]
    return ",".join(map(str, given))


GpuList = Annotated[Names, BeforeValidator(_as_names)]
"""Each by its index or its UUID, as nvidia-smi lists them."""


class Pool(NamedTuple):
    gpus: tuple[str, ...]
    slots: int
    """How many trials may be on one GPU."""


class MachineSettings(Settings):
    gpus: GpuList = ()
    """The GPUs that trials may lease, one trial to a GPU."""
    shared_gpus: GpuList = ()
    shared_gpu_tasks: Names = ("*",)
    """Globs of the tasks that take a slot on a shared GPU, if any is listed."""
    shared_gpu_task_file: UserPath | None = None
    """A task set of such tasks. Loading adds them to the globs, in place of the default."""
    shared_gpu_slots: int = Field(default=5, ge=1)
    gpu_busy_mb: int = Field(default=2000, ge=0)
    """A GPU with more memory in use is passed over. With 0, no GPU counts as busy."""
    gpu_busy_percent: int = Field(default=80, ge=0, le=100)
    gpu_lease_folder: UserPath = Path("/tmp/proctor-gpus")
    """Not under TMPDIR, since all the runs on a machine must agree on it."""
    gpu_device_folder: UserPath = Path("/dev")
    min_free_mb: int = Field(default=2048, ge=0)
    """On each disk that a run of long tasks writes to, before it starts."""
    overlay_min_files: int = Field(default=5000, ge=1)
    """An input with this many files is shared through an overlay, where the machine can."""
    pull_ahead: int = Field(default=2, ge=0)
    """How many images are pulled before a trial needs them."""
    remove_images: bool = False
    """Whether an image that the run pulled is removed after its last trial."""

    def pool_for(self, task_id: str) -> Pool:
        if self.shared_gpus and any(fnmatchcase(task_id, glob) for glob in self.shared_gpu_tasks):
            return Pool(self.shared_gpus, self.shared_gpu_slots)
        return Pool(self.gpus, 1)

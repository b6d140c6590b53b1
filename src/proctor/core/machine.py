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
"""A list of GPUs, each by its index or its UUID, as nvidia-smi lists them."""


class Pool(NamedTuple):
    gpus: tuple[str, ...]
    slots: int
    """How many trials may be on one GPU."""


class MachineSettings(Settings):
    gpus: GpuList = ()
    """The GPUs that trials may lease, by index or UUID. Each serves one trial at a time."""
    shared_gpus: GpuList = ()
    """GPUs that several trials use at once. Their memory is not divided."""
    shared_gpu_tasks: Names = ("*",)
    """Globs of the tasks that use a shared GPU, if any is listed."""
    shared_gpu_task_file: UserPath | None = None
    """A file that lists the tasks that use a shared GPU, in place of the default of all tasks."""
    shared_gpu_slots: int = Field(default=5, ge=1)
    """How many trials may use one shared GPU at a time."""
    gpu_busy_mb: int = Field(default=2000, ge=0)
    """Skip a GPU that has more memory than this in use. With 0, no GPU counts as busy."""
    gpu_busy_percent: int = Field(default=80, ge=0, le=100)
    """Skip a GPU whose utilisation is higher than this."""
    gpu_lease_folder: UserPath = Path("/tmp/proctor-gpus")
    """Where leases are recorded. It ignores `TMPDIR`, since all the runs on a machine must use the same one."""
    gpu_device_folder: UserPath = Path("/dev")
    """Where the machine has its GPU device files, such as `nvidia0`."""
    min_free_mb: int = Field(default=2048, ge=0)
    """The free space that a run of long tasks needs, before it starts, on each disk that it writes to."""
    overlay_min_files: int = Field(default=5000, ge=1)
    """Trials share an input of at least this many files, as an overlay mount or as a layer of their image."""
    pull_ahead: int = Field(default=2, ge=0)
    """How many container images are pulled before a trial needs them."""
    remove_images: bool = False
    """Remove each image that the run pulled, after its last trial."""

    def pool_for(self, task_id: str) -> Pool:
        if self.shared_gpus and any(fnmatchcase(task_id, glob) for glob in self.shared_gpu_tasks):
            return Pool(self.shared_gpus, self.shared_gpu_slots)
        return Pool(self.gpus, 1)

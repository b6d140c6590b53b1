"""Settings about the machine that a run is on. They are no part of what it measures, so `resume` may change them."""

from proctor.core.values import Names, Settings


class MachineSettings(Settings):
    gpus: Names = ()
    """The cards that trials may lease."""

"""An earlier name of `sandboxes.engine`, which plug-ins may import."""

from proctor.sandboxes.engine import LEASE_LABEL, RUN_LABEL, SANDBOX_LABEL, Engine, EngineConnection, Refusal

__all__ = ["LEASE_LABEL", "RUN_LABEL", "SANDBOX_LABEL", "Engine", "EngineConnection", "Refusal"]

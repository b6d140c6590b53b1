"""Where version 0.1 had the engine's client, which the cache and the GPU leases use too."""

from proctor.sandboxes.engine import LEASE_LABEL, RUN_LABEL, SANDBOX_LABEL, Engine, EngineConnection, Refusal

__all__ = ["LEASE_LABEL", "RUN_LABEL", "SANDBOX_LABEL", "Engine", "EngineConnection", "Refusal"]

"""Proctor's speed beside Inspect AI, Harbor, LiteLLM's proxy and a bare loop. See docs/performance.md."""

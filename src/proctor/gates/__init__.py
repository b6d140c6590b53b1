"""Gating a change on a suite, for `proctor ci`."""

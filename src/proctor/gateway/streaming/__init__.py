"""Passing a reply to a client while the provider is still writing it."""

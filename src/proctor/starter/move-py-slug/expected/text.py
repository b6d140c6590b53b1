"""Helpers for plain text."""

import re


def squeeze(text):
    return re.sub(r"\s+", " ", text).strip()


def shorten(text, width):
    text = squeeze(text)
    return text if len(text) <= width else text[: width - 3] + "..."

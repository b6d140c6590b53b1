"""Helpers for plain text."""

import re


def squeeze(text):
    return re.sub(r"\s+", " ", text).strip()


def slugify(title):
    words = re.findall(r"[a-z0-9]+", title.lower())
    return "-".join(words) or "untitled"


def shorten(text, width):
    text = squeeze(text)
    return text if len(text) <= width else text[: width - 3] + "..."

"""Blog posts."""

import re

from text import shorten


def _slugify(title):
    words = re.findall(r"[a-z0-9]+", title.lower())
    return "-".join(words) or "untitled"


class Post:
    def __init__(self, title, html):
        self.title = title
        self.html = html

    def url(self):
        return "/posts/" + _slugify(self.title)

    def teaser(self):
        return shorten(re.sub(r"<[^>]+>", " ", self.html), 80)

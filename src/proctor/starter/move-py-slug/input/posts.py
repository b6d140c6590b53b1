"""Blog posts."""

import re

from text import shorten, slugify


class Post:
    def __init__(self, title, html):
        self.title = title
        self.html = html

    def url(self):
        return "/posts/" + slugify(self.title)

    def teaser(self):
        return shorten(re.sub(r"<[^>]+>", " ", self.html), 80)

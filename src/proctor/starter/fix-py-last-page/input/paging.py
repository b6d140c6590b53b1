"""Splits search results into numbered pages."""

import math


class Listing:
    def __init__(self, items, per_page=20):
        if per_page < 1:
            raise ValueError("per_page must be at least 1")
        self.items = list(items)
        self.per_page = per_page

    @property
    def page_count(self):
        return math.ceil(len(self.items) / self.per_page)

    def page(self, number):
        if not 1 <= number <= self.page_count:
            raise IndexError(f"no page {number}")
        start = (number - 1) * self.per_page
        return self.items[start : start + self.per_page]

    def pages(self):
        for number in range(1, self.page_count):
            yield self.page(number)

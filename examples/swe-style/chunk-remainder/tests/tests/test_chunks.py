import unittest

from batching import chunks


class Chunks(unittest.TestCase):
    def test_an_even_split(self):
        assert chunks([1, 2, 3, 4], 2) == [[1, 2], [3, 4]]

    def test_the_remainder_is_kept(self):
        assert chunks([1, 2, 3, 4, 5], 2) == [[1, 2], [3, 4], [5]]

    def test_fewer_items_than_one_chunk(self):
        assert chunks([1], 3) == [[1]]
        assert chunks([], 3) == []

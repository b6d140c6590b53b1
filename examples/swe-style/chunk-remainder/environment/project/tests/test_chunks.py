import unittest

from batching import chunks


class Chunks(unittest.TestCase):
    def test_an_even_split(self):
        assert chunks([1, 2, 3, 4], 2) == [[1, 2], [3, 4]]

import unittest

import ardea
from ardea.testing import collect
from topology import count


class CountTest(unittest.TestCase):
    def test_each_word_is_counted(self):
        rows = collect(count(ardea.Topology().read_items(["a b", "b"])))
        self.assertCountEqual(rows, [{"word": "a", "count": 1}, {"word": "b", "count": 2}])

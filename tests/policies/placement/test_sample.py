import pytest

from loadgate_policies.placement.sample import STOCK_PERCENT, sample_size


@pytest.mark.parametrize(
    ("nodes", "stock", "smallest"), [(3, 3, 3), (100, 100, 100), (205, 100, 100), (1000, 420, 100), (5000, 500, 100)]
)
def test_the_stock_sample_and_the_smallest(nodes, stock, smallest):
    assert (sample_size(nodes, STOCK_PERCENT), sample_size(nodes, 1)) == (stock, smallest)

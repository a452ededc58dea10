import pytest

from loadgate_policies.placement.sample import LOADGATE_PERCENT, STOCK_PERCENT, sample_size


@pytest.mark.parametrize(
    ("nodes", "stock", "ours"), [(3, 3, 3), (100, 100, 100), (205, 100, 100), (1000, 420, 100), (5000, 500, 100)]
)
def test_a_small_cluster_has_the_stock_sample(nodes, stock, ours):
    assert (sample_size(nodes, STOCK_PERCENT), sample_size(nodes, LOADGATE_PERCENT)) == (stock, ours)

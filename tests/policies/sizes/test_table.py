import pytest

from loadgate_policies.model.pods import Workload
from loadgate_policies.sizes.learning import MAX_WORKLOADS, Learned
from loadgate_policies.sizes.table import MAX_IN_SHARD, format_shard, parse_shard, split_table
from tests.support.pure import NOW, deployment

TABLE = {
    deployment("web"): Learned({"cpu": 2.0, "memory": 1.07e9}, NOW),
    Workload("shop", "Odd/Kind", 'a "name" with/slash'): Learned({"cpu": 0.0}, NOW),
}
TEXT = format_shard({deployment("web"): TABLE[deployment("web")]})


@pytest.mark.parametrize("table", [{}, {deployment("web"): TABLE[deployment("web")]}])
def test_a_table_survives_being_written(table):
    assert parse_shard(format_shard(table)) == table


def test_an_odd_name_damages_nothing():
    assert list(map(str, parse_shard(format_shard(TABLE)))) == list(map(str, TABLE))
    assert {workload.namespace for workload in parse_shard(format_shard(TABLE))} == {"default", "shop"}


@pytest.mark.parametrize(
    "text",
    ["", "[]", TEXT[:-9], "[" * 99999, TEXT.replace('"version": 1', '"version": 2'), TEXT.replace("default/", "")]
    + [TEXT.replace("2.0", wrong) for wrong in ("-2", "NaN", "1e999", "1e30", '"lots"')],
    ids=range(11),
)
def test_a_damaged_shard_is_known_as_such(text):
    assert parse_shard(text) is None


def test_a_full_table_of_the_longest_names_fits_its_config_maps():
    entry = Learned({"cpu": 0.000123, "memory": 123e9}, NOW)
    table = {Workload("n" * 63, "K" * 63, f"{n:0253}"): entry for n in range(MAX_WORKLOADS)}
    shards = split_table(table)
    assert sum(map(len, shards)) == len(table) and max(len(format_shard(shard)) for shard in shards) < 2**20


def test_a_shard_with_more_workloads_than_we_would_put_in_it_is_damaged():
    entries = [(deployment(str(n)), Learned({"cpu": 1}, NOW)) for n in range(MAX_IN_SHARD + 1)]
    assert parse_shard(format_shard(dict(entries))) is None
    assert len(parse_shard(format_shard(dict(entries[1:])))) == MAX_IN_SHARD

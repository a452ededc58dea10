from operator import attrgetter

from loadgate_cluster.api.watching import Store
from tests.support.pure import node


def test_a_relist_drops_what_it_lacks_and_tells_of_it_once():
    dropped = []
    store = Store(attrgetter("name"))
    store.subscribe(on_drop=dropped.append)
    for name in "ab":
        store.put(node(name))
    assert not store.synced.is_set()
    store.keep({"a"})
    store.drop(node("b"))
    assert (store.all(), dropped, store.synced.is_set()) == ([node("a")], [node("b")], True)


def test_a_relist_makes_no_second_copy_of_an_unchanged_object():
    store, announced, first = Store(attrgetter("name")), [], node("a")
    store.subscribe(announced.append)
    store.put(first)
    store.put(node("a"))
    assert [each is first for each in (store.get("a"), *announced)] == [True, True, True]
    store.put(node("a", cordoned=True))
    assert store.get("a").cordoned and announced[-1].cordoned


def test_an_object_that_is_no_longer_wanted_is_dropped():
    store = Store(attrgetter("name"), wants=lambda each: not each.cordoned)
    store.put(node("a"))
    store.put(node("a", cordoned=True))
    assert store.get("a") is None


def test_the_answer_to_a_patch_never_replaces_a_newer_event():
    store, (first, ours, newer) = Store(attrgetter("name")), (node("a", version=version) for version in "123")
    store.put(first)
    store.swap(first, ours)
    assert store.get("a") == ours
    store.put(newer)
    store.swap(first, ours)
    assert store.get("a") == newer

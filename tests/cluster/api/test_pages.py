from loadgate_cluster.api.client import PODS
from loadgate_lab import manifests


def test_a_page_of_large_objects_is_asked_for_again_with_fewer(lab):
    lab.create(manifests.pod(f"a-small-{n}") for n in range(20))
    lab.create(manifests.pod(f"large-{n}", annotations={"text": "x" * 200_000}) for n in range(60))
    pages = [page.items for page in lab.cluster.pages(PODS)]
    assert sum(map(len, pages)) == 80 and max(sum(map(len, items)) for items in pages) <= 8 * 2**20

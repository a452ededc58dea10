"""A view that adopts another's departures has the same loads."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from loadgate_policies.load.departures import adopt, share
from loadgate_policies.load.view import LoadView
from tests.support.pure import GI, NOW, amounts, node, pod, policy

PODS = st.tuples(st.sampled_from(["learned", "guessed"]), st.integers(0, 700), st.sampled_from([None, 0, 40, 400]))


@given(st.lists(PODS, max_size=8), st.booleans())
def test_the_loads_agree(lives, still_listed):
    nodes, learned = [node("a", 0.6, 0.5, at=NOW - 20)], amounts(learned=(1.5, 4 * GI))
    extender, listed = LoadView.of(policy(), nodes, (), NOW, learned), []
    for serial, (name, age, left) in enumerate(lives):
        started = NOW - age - (left or 0)
        extender.set_pod(each := pod(str(serial), 0.25, of=name, node="a", bound=started, started=started), NOW)
        if left is not None:
            extender.drop_pod(each := replace(each, ended=NOW - left), NOW)
        if left is None or still_listed:
            listed.append(each)
    report = LoadView.of(policy(), nodes, listed, NOW, learned)
    adopt(report, share(extender.snapshot().departures, extender.sizing), NOW)
    for metric, load in extender.loads["a"].metrics.items():
        assert report.loads["a"].metrics[metric].projected == load.projected

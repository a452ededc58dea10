import pytest

from loadgate_policies.errors import BadInput
from tests.support.pure import pod, policy


def pool(selector):
    return policy(pools=[{"name": "p", "nodeSelector": selector, "thresholds": {}}])


def expression(operator, *values, **more):
    return {"matchExpressions": [{"key": "tier", "operator": operator, "values": list(values), **more}]}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({"tier": "web"}, ["web"]),
        ({"matchLabels": {"tier": "web"}}, ["web"]),
        (expression("In", "web", 7), ["web", "7"]),
        (expression("NotIn", "web"), ["7", None]),
        (expression("Exists"), ["web", "7"]),
        (expression("DoesNotExist"), [None]),
        ({"tier": "web"} | expression("NotIn", "web"), []),
    ],
)
def test_pools_and_classes_select_as_kubernetes_does(selector, selected):
    labels = {value: {"tier": value} if value else {} for value in ("web", "7", None)}
    by_class = policy(classes=[{"name": "c", "podSelector": selector}])
    assert [value for value in labels if pool(selector).pool_of(labels[value])] == selected
    assert [value for value in labels if by_class.class_of(pod(labels=labels[value]))] == selected


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (expression("in", "web"), r'matchExpressions\[0\].operator: .*did you mean "In"'),
        (expression("In"), "values: In and NotIn take a list"),
        (expression("Exists", "web"), "values: .*take none"),
        (expression("In", "web", value="web"), 'unknown key; did you mean "values"'),
        ({"matchExpressions": ["tier"]}, "needs a key"),
        ("tier=web", "takes a mapping"),
    ],
)
def test_a_mistake_is_named(selector, message):
    with pytest.raises(BadInput, match=message):
        pool(selector)

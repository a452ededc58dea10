"""The real extender process, spoken to as kube-scheduler speaks."""

import http.client
import json
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgate_lab import manifests
from loadgate_lab.lab import LOADGATE, Service
from loadgate_lab.processes import free_port, local_session, wait_for
from tests.support.live import ask, loadgate, readings
from tests.support.pure import policy_values

NAMES = ["cool", "warm", "hot", "garbage", "stranger"]
POD = manifests.pod("p")
REASON = "loadgate: cpu is over its threshold"


@pytest.fixture(scope="module")
def extender(control_plane):
    loads = {
        "cool": readings(cpu=0.1),
        "warm": readings(cpu=0.6),
        "hot": readings(cpu=0.9),
        "garbage": {"loadgate.io/cpu": "%s"},
    }
    control_plane.create(manifests.node(name, annotations=annotations) for name, annotations in loads.items())
    return control_plane.start_service("extender")


def post(extender, verb, **options):
    return local_session().post(f"{extender.url}/{verb}", **options)


def connect(extender):
    return socket.create_connection(("127.0.0.1", int(extender.url.rpartition(":")[2])), timeout=30)


def whole(names):
    return {"Pod": POD, "NodeNames": None, "Nodes": {"items": [manifests.node(name) for name in names]}}


def test_filter_by_names(extender):
    assert ask(extender, "filter", NAMES) == {
        "Nodes": None,
        "NodeNames": ["cool", "warm", "garbage", "stranger"],
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": {"hot": REASON},
        "Error": "",
    }


def test_filter_by_whole_nodes_echoes_them(extender):
    reply = post(extender, "filter", json=whole(["cool", "hot"])).json()
    assert (reply["Nodes"], reply["NodeNames"]) == ({"items": [manifests.node("cool")]}, None)


@pytest.mark.parametrize("names", [[], ["hot"]])
def test_an_empty_answer_keeps_its_shape(extender, names):
    assert ask(extender, "filter", names)["NodeNames"] == []
    assert post(extender, "filter", json=whole(names)).json()["Nodes"] == {"items": []}


def test_prioritize_in_both_shapes(extender):
    expected = [{"Host": "cool", "Score": 10}, {"Host": "warm", "Score": 0}, {"Host": "stranger", "Score": 5}]
    assert ask(extender, "prioritize", ["cool", "warm", "stranger"]) == expected
    assert post(extender, "prioritize", json=whole(["cool", "warm", "stranger"])).json() == expected


@pytest.mark.parametrize(
    ("key", "victim"), [("NodeNameToMetaVictims", {"UID": "u"}), ("NodeNameToVictims", {"metadata": {"uid": "u"}})]
)
def test_preempt_answers_in_the_meta_form_without_hot_nodes(extender, key, victim):
    victims = {"Pods": [victim], "NumPDBViolations": 2}
    body = {
        "Pod": POD,
        "NodeNameToVictims": None,
        "NodeNameToMetaVictims": None,
        key: {"hot": victims, "cool": victims},
    }
    kept = {"cool": {"Pods": [{"UID": "u"}], "NumPDBViolations": 2}}
    assert post(extender, "preempt", json=body).json() == {"NodeNameToMetaVictims": kept}


@pytest.mark.parametrize(
    "metadata", [{"ownerReferences": [{"kind": "DaemonSet"}]}, {"annotations": {"loadgate.io/ignore": "true"}}]
)
def test_exempt_pods_pass(extender, metadata):
    assert ask(extender, "filter", NAMES, manifests.pod("p", metadata=metadata))["NodeNames"] == NAMES


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        ('{"NodeNames": []}', "`Pod`"),
        ('{"Pod": {}}', "neither NodeNames nor Nodes"),
        ('{"Pod": {}, "NodeNames": [1]}', "NodeNames[0]"),
        ('{"Pod": {}, "Nodes": {"items": [{}]}}', "Nodes.items"),
        (json.dumps({"Pod": manifests.pod("p", cpu="lots"), "NodeNames": []}), "not a quantity"),
        ('{"x":' + "[" * 200_000, "recursion"),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_told_why(extender, body, cause):
    response = post(extender, "filter", data=body)
    assert response.status_code == 400 and cause in response.json()["Error"]


def test_an_oversized_request_is_refused_before_its_body(extender):
    connection = http.client.HTTPConnection(extender.url.removeprefix("http://"), timeout=10)
    connection.request("POST", "/filter", headers={"Content-Length": str(129 * 2**20)})
    response = connection.getresponse()
    assert response.status == 413 and b"128 MiB" in response.read()


@pytest.mark.parametrize(
    ("part", "limit"),
    [
        ({"NodeNames": ["a"] * 2**21}, "4 MiB"),
        ({"Nodes": {"items": [{"metadata": {"name": "a"}}] * 200_001}}, "200,000"),
    ],
    ids=["names", "nodes"],
)
def test_a_request_that_would_be_large_once_decoded_is_refused(extender, part, limit):
    response = local_session().post(f"{extender.url}/filter", json={"Pod": POD, **part}, timeout=60)
    assert response.status_code == 413 and limit in response.text


def test_every_way_of_sending_gets_the_same_answer_on_one_connection(extender):
    body, expected = json.dumps({"Pod": POD, "NodeNames": NAMES}).encode(), ask(extender, "filter", NAMES)
    connection = http.client.HTTPConnection(extender.url.removeprefix("http://"), timeout=30)
    for path, content, headers in [
        ("/filter", body, {}),
        ("/filter", iter([body[:9], body[9:]]), {}),
        ("/filter", body, {}),
        ("/filter?timeout=1s", body, {}),
        ("/filter", body, {"Expect": "100-continue"}),
        ("/filter", body, {"Connection": "close"}),
    ]:
        connection.request("POST", path, content, headers)
        response = connection.getresponse()
        assert (response.status, json.load(response)) == (200, expected)
        assert response.will_close == ("Connection" in headers)


def test_pipelined_requests_are_answered_in_order(extender):
    body = json.dumps({"Pod": POD, "NodeNames": ["cool"]}).encode()
    verb = b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    probe = b"GET /healthz HTTP/1.1\r\nHost: x\r\n%b\r\n"
    with connect(extender) as connection:
        connection.sendall(verb + probe % b"" + verb + probe % b"Connection: close\r\n")
        assert re.findall(rb"cool|ok\n", connection.makefile("rb").read()) == [b"cool", b"ok\n"] * 2


@pytest.mark.parametrize("rest", [b"Content-Length: 99\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"])
def test_a_caller_that_hangs_up_leaves_no_error(extender, rest):
    with connect(extender) as connection:
        connection.sendall(b"POST /filter HTTP/1.1\r\nHost: x\r\n" + rest)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    assert ask(extender, "filter", ["cool"])["NodeNames"] == ["cool"]
    assert "ERROR" not in extender.process.log().upper()


def test_5000_whole_nodes_are_within_the_limit(extender):
    items = [manifests.node(f"n{n}", annotations={"padding": "x" * 15_000}) for n in range(5000)]
    assert len(post(extender, "filter", json={"Pod": POD, "Nodes": {"items": items}}).json()["Nodes"]["items"]) == 5000


KEYS = "Pod Nodes NodeNames NodeNameToVictims NodeNameToMetaVictims Pods UID items metadata name spec containers hot"
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.parametrize("verb", ["filter", "prioritize", "preempt"])
@given(anything=ANYTHING, key=st.sampled_from([None, *KEYS.split()[:5]]))
def test_arbitrary_json_is_never_a_500(extender, verb, anything, key):
    valid = {"Pod": POD, "NodeNames": NAMES, "NodeNameToMetaVictims": {}}
    response = post(extender, verb, data=json.dumps(valid | {key: anything} if key else anything))
    assert response.status_code in (200, 400)


def test_metrics_name_no_node(extender):
    assert extender.metric("loadgate_readings", metric="cpu", state="malformed") == 1
    assert extender.metric("loadgate_nodes_refused") == 1
    assert extender.metric("loadgate_extender_errors_total") == 0
    assert "cool" not in local_session().get(f"{extender.url}/metrics").text


def test_shadow_mode_counts_and_changes_nothing(control_plane, extender):
    shadow = control_plane.start_service(
        "extender", "--policy", control_plane.write("p.yaml", policy_values(mode="shadow"))
    )
    assert ask(shadow, "filter", NAMES)["NodeNames"] == NAMES
    assert {entry["Score"] for entry in ask(shadow, "prioritize", NAMES)} == {0}
    body = {"Pod": POD, "NodeNameToMetaVictims": {"hot": {"Pods": []}}}
    assert list(post(shadow, "preempt", json=body).json()["NodeNameToMetaVictims"]) == ["hot"]
    assert shadow.metric("loadgate_refusals_total", mode="shadow", metric="cpu") == 1
    assert "would refuse" in shadow.process.log()


def test_with_no_api_server_it_is_alive_unready_and_passes_everything(control_plane):
    kubeconfig = control_plane.kubeconfig_for({"token": "t"}, server=f"https://127.0.0.1:{free_port()}")
    verbs, ops = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    command = [*LOADGATE, "extender", "--kubeconfig", kubeconfig, "--listen", verbs, "--ops-listen", ops]
    process = control_plane.processes.start("extender", command)
    process.wait_until_serving(f"http://{ops}/healthz")
    assert local_session().get(f"http://{ops}/readyz").status_code == 503
    assert local_session().post(f"http://{ops}/filter").status_code == 404
    assert ask(Service(process, f"http://{verbs}"), "filter", NAMES)["NodeNames"] == NAMES


def test_a_port_in_use(control_plane, extender):
    result = loadgate("extender", "--listen", extender.url.removeprefix("http://"), lab=control_plane, code=1)
    assert "already in use; choose another with --listen" in result.stderr


def test_a_pod_of_another_namespace_may_not_call(lab):
    extender = lab.start_service("extender", "--callers-namespace=kube-system")

    def answers():
        body = {"Pod": manifests.pod("probe"), "NodeNames": ["a", "b"]}
        return local_session().post(f"{extender.url}/filter", json=body).status_code == 200

    assert answers()
    for namespace, may_call in (("default", False), ("kube-system", True)):
        lab.create([manifests.pod("caller", nodeName="a", metadata={"namespace": namespace})])
        status = {"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}}
        lab.cluster.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/caller/status", status)
        wait_for("the answer to change", lambda may_call=may_call: answers() == may_call)

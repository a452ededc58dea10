"""What a newcomer meets: every failure is one clear message."""

import json
import re
import sys

import pytest
import typer.main
import yaml

from loadgate_cli.main import app
from loadgate_lab.processes import free_port
from loadgate_policies.policy.loading import PRESETS, load_policy, parse_policy
from tests.support.faults import gateway
from tests.support.live import ROOT, account, loadgate, report, words

TOP = ("top", "--policy", "default")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (TOP, 1, "no kubeconfig at"),
        (("check", "--policy", "missing.yaml"), 2, "cannot read missing.yaml: No such file"),
        (("check", "--policy", "/dev/null"), 2, "the policy is empty"),
        (("check", "--policy", "/dev/zero"), 2, "limit of 1 MiB"),
        (("check", "--policy", "defualt"), 2, 'did you mean "default"?'),
        (("check", "--policy", ROOT / "deploy/helm/loadgate/values.yaml"), 2, "Helm values file"),
        (("annotator",), 2, "--prometheus-url is required"),
        (("annotator", "--prometheus-url", "localhost:9090"), 2, 'did you mean "http://localhost:9090"?'),
        (("annotator", "--prometheus-selector", "prod"), 2, "not a list of label matchers"),
        (("scheduler-config", "--extender-url", "localhost:8888"), 2, "needs a scheme"),
        (("scheduler-config", "--extender-url", "https://localhost"), 2, "needs --tls-ca-file"),
        (("explain",), 2, "either a pod's name or -f FILE"),
        (("policy", "convert", "default"), 2, "already a loadgate policy"),
    ],
)
def test_without_a_cluster(arguments, code, message):
    result = loadgate(*arguments, code=code)
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_with_a_cluster(lab):
    def failure(user, *arguments, server=""):
        return loadgate(*TOP, "--kubeconfig", lab.kubeconfig_for(user, server=server), *arguments, code=1).stderr

    assert "expired or is wrong; log in again" in failure({"token": "expired"})
    assert 'cannot list resource "nodes"' in failure({"token": account(lab, "nobody", [])})
    assert 'no context "prod"; it has: lab' in failure({"token": lab.token}, "--context", "prod")
    assert "Connection refused" in failure({"token": "t"}, server=f"https://127.0.0.1:{free_port()}")
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-plugin"}
    assert "credential plugin failed" in failure({"exec": plugin})
    broken = loadgate(*TOP, "--kubeconfig", lab.write("kubeconfig", "token: s3cret: ["), code=1).stderr
    assert "not a valid kubeconfig" in broken and "s3cret" not in broken
    assert "installed no policy in this cluster; pass --policy" in loadgate("top", lab=lab, code=2).stderr
    assert "is not HOST:PORT" in loadgate("extender", "--listen", "8888", lab=lab, code=2).stderr
    with gateway("") as login:
        login.answer = lambda *_: (200, b"<html>")
        assert "does not answer like an API server" in failure({"token": "t"}, server=login.url)
        result = loadgate("check", "--policy", "default", "--prometheus-url", login.url, lab=lab, code=1)
    assert "HTML" in result.stdout


def test_in_cluster_credentials(lab):
    folder = lab.processes.path("serviceaccount")
    folder.mkdir()
    for name, text in {"token": lab.token, "namespace": "default", "ca.crt": lab.authority.cert.read_text()}.items():
        (folder / name).write_text(text)
    code = (
        "from kubernetes.config import incluster_config as c;"
        f"c.SERVICE_TOKEN_FILENAME, c.SERVICE_CERT_FILENAME = '{folder}/token', '{folder}/ca.crt';"
        "import loadgate_cli.__main__"
    )
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": lab.server.rpartition(":")[2]}
    assert report(*TOP, command=(sys.executable, "-c", code), env=env)["nodes"] == []


def test_the_policy_commands():
    assert [preset["name"] for preset in report("policy", "list")] == PRESETS
    assert (
        parse_policy(loadgate("policy", "show", "pack").stdout.encode(), "shown").policy == load_policy("pack").policy
    )
    assert json.loads(loadgate("policy", "schema").stdout)["else"]["required"] == ["apiVersion", "kind", "metrics"]
    crane = str(ROOT / "deploy/crane/policy.yaml")
    converted = loadgate("policy", "convert", crane)
    assert parse_policy(converted.stdout.encode(), "converted").policy == load_policy(crane).policy
    assert "hotValue" in converted.stderr
    for file in (ROOT / "tests/released").glob("policy-*.yaml"):
        shown = loadgate("policy", "show", file).stdout
        assert "preset" not in shown and parse_policy(shown.encode(), "shown").policy == load_policy(str(file)).policy
    assert "not tried on a cluster" in loadgate("check", "--policy", "metrics-server").stdout
    assert all(word in words(loadgate("top", "--help").stdout) for word in ("allocatable", "window", "file cache"))
    assert report("check", env={"LOADGATE_POLICY": "autoscale"})["policy"]["autoscale"]["after"] == 30


def test_the_scheduler_configuration():
    printed = loadgate("scheduler-config", "--extender-url=http://127.0.0.1:8888/", "--scheduler-name=second").stdout
    configuration = yaml.safe_load(printed)
    expected = {"urlPrefix": "http://127.0.0.1:8888", "nodeCacheCapable": True, "ignorable": True, "httpTimeout": "1s"}
    assert expected.items() <= configuration["extenders"][0].items()
    assert configuration["leaderElection"]["resourceName"] == "second-scheduler"


def test_every_flag_has_a_variable_and_is_in_the_reference():
    reference, commands = (ROOT / "docs/reference/commands.md").read_text(), typer.main.get_command(app).commands
    for command in (*commands.values(), *commands["policy"].commands.values()):
        for option in (parameter for parameter in command.params if parameter.opts[0].startswith("--")):
            assert option.envvar == "LOADGATE_" + option.opts[0][2:].upper().replace("-", "_")
            assert re.search(rf"`[a-z ]*{option.opts[0]}[ `]", reference), option.opts[0]

import json
import logging

from loadgate_cluster import logs
from loadgate_cluster.logs import configure_logs
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_policies.policy.loading import preset_text

TEXT = preset_text("default")


def test_only_settled_valid_content_is_taken(tmp_path):
    path, changes = tmp_path / "policy.yaml", []
    path.write_text(TEXT)
    file = PolicyFile(str(path))

    def poll(times):
        for _ in range(times):
            file.poll(changes.append)

    path.write_text(TEXT.partition("  memory:")[0])  # valid, but an editor is only halfway
    poll(1)
    path.write_text("metrics: [")
    poll(3)
    path.unlink()
    poll(3)
    assert changes == [] and len(file.policy.metrics) == 2
    path.write_text(TEXT.replace("70%", "60%"))
    poll(4)
    assert [policy.metrics["cpu"].threshold for policy in changes] == [0.6]


def test_a_log_record_is_one_line_whatever_its_fields(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    for log_format in ("text", "json"):
        configure_logs(log_format, "info")
        logs.info("seen", value="a\n\x1b[2Jb")
    text, as_json = capsys.readouterr().err.splitlines()
    assert text.endswith(r"seen value=a\n\x1b[2Jb")
    assert json.loads(as_json)["value"] == "a\n\x1b[2Jb"

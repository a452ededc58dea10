"""What it means for the services to be working again."""

import time

from loadgate_lab.processes import wait_for
from tests.support.live import refused, wait_for_reading


def assert_recovered(lab, extender):
    """Nodes a and b swap loads, and that gets all the way from the exporter to the extender's answer."""
    a, b = lab.exporter.machines["a"], lab.exporter.machines["b"]
    a.cpu, b.cpu = b.cpu, a.cpu
    hot = "a" if a.cpu > b.cpu else "b"
    wait_for_reading(lab, hot, 0.9, since=time.time(), timeout=90)
    wait_for("the extender to follow", lambda: refused(extender, "a", "b") == {hot}, 90)

"""A script that outlives the lab just long enough to end its processes and remove its folder.

It reads "+PID" and "-PID" lines. Its input closes however the lab's own process ends, SIGKILL included.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def reap(folder: str) -> None:
    alive: set[int] = set()
    for line in sys.stdin:
        (alive.add if line[0] == "+" else alive.discard)(int(line[1:]))
    for pid in alive:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    if alive:
        time.sleep(0.5)  # wait until they have exited, or they write into the folder while it is removed
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    reap(sys.argv[1])

"""Which nodes a pod may have, and in what order. Start reading at `decision.py`."""

"""Which nodes a pod may have, and in what order. Start at `entry.py`."""

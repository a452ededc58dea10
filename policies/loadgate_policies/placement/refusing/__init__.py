"""Which nodes refuse a pod, and what becomes of one that all refuse. Start at `filtering.py`."""

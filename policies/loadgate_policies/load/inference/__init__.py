"""Inferred sizes: the nodes' readings, shared out among the workloads that run on them. They need no pod series."""

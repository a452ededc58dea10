"""Replaying workloads on a modelled cluster, through loadgate's own decisions and models of its peers."""

"""Kubernetes JSON → our Nodes and Pods. Only the fields named here are ever built in memory."""

"""The extender answers kube-scheduler's requests from the load in the Node annotations."""

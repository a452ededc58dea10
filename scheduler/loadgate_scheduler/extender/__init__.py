"""The extender: Node annotations → answers for kube-scheduler."""

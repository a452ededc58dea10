"""`loadgate explain`: a pod, a node or a workload."""

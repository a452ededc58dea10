"""What a report is asked about: a manifest, a pod or a workload."""

"""What both services share: the Kubernetes client, list/watch, policy reload, health and logs."""

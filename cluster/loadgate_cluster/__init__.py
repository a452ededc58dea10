"""What the services and the reports share: the Kubernetes client, the state of the cluster, and running a service."""

"""`loadgate cleanup`: taking a release out of the cluster."""

"""`preview` shows what loadgate would have done, from the history that is in a cluster's own Prometheus."""

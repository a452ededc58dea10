"""`loadgate report`: how load was distributed, from the history in Prometheus."""

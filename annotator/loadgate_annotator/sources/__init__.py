"""Where measurements come from: Prometheus or metrics-server. A source knows nothing about writing to Nodes."""

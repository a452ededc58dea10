"""The annotator: Prometheus → Node annotations."""

"""The reports: what loadgate sees and would decide, worked out for people. They only read from the cluster."""

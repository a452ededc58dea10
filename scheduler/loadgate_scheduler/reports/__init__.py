"""What the extender would decide, worked out for people. These only read."""

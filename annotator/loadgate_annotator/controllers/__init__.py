"""What the leading annotator keeps up to date. Each controller works from the present state, and not from events."""

"""What the leading annotator keeps true beside the readings. Each works from state, not from events."""

"""What the view looks up: where pods are, who waits, each node's zone, and when to judge it again."""

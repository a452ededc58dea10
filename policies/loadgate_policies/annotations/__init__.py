"""The readings in Node annotations: which are worth a write, and in what order the nodes are written."""

"""Pod sizes: what a pod is expected to use, how that is learned, and how the learned sizes are stored."""

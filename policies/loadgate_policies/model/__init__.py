"""What a cluster is made of, cut down to what decisions need, and the formats of its values."""

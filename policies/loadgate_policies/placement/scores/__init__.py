"""Raw scores: what the ranking and the shortlist both go by."""

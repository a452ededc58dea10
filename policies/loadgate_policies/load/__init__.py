"""How loaded each node is, now that pods have come and gone since its reading. No scores."""

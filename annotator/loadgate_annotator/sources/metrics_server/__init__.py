"""metrics-server, through the API server."""

"""Calling a refused pod back once a node can take it, so that the pods which nothing can help are left alone."""

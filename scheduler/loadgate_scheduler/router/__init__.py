"""The router: a mutating webhook that gives new pods our scheduler while it runs, and the default one while not."""

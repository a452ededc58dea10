"""The router is a webhook that gives new pods loadgate's scheduler while that runs, and the default one otherwise."""

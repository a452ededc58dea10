"""How loaded each node is, counting the pods that have arrived or left since its reading was taken."""

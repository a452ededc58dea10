"""`loadgate check`: run a policy's queries, write nothing, and say what is amiss and why."""

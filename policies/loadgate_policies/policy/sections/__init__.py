"""The parts of a policy, each with the checks that it can make alone."""

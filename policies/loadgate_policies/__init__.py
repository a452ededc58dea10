"""The policy, the annotation format and every decision. No network and no clock: callers pass `now`."""

"""A closed loop: real controllers make pods, their use becomes series in Prometheus, and those steer placement."""

"""Where measurements come from. A source hands its result to a callback, and knows nothing of writing."""

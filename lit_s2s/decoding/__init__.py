"""Greedy, beam and sampled search over a cached step function. Torch, no Lightning."""

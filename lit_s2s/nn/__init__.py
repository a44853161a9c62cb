"""Networks. Torch, no Lightning."""

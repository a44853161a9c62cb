"""The optimizer, its parameter groups and its schedule; weight averaging."""

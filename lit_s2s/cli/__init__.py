"""The commands. The only place that knows Hydra or argv."""

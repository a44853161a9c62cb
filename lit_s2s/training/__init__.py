"""Whole runs: the Trainer, its data and its callbacks."""

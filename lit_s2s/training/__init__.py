"""The data module, the batch plan, callbacks, and whole runs."""

"""Models on their way to other tools."""

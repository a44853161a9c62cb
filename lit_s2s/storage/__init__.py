"""Model folders and checkpoint files."""

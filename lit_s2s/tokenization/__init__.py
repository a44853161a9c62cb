"""Text to ids with offsets, and back. No torch."""

"""Predictions to files that people work with. Each reads back through the formats of the same name. No torch."""

"""Runs a trained model. No Lightning."""

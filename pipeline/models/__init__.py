"""Finds, assembles and loads checkpoints."""

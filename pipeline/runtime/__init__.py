"""Provides the compute thread, background tasks, and bridges between blocking and async code."""

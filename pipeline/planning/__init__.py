"""Decides what the model is shown for a question, and fits it into the context window."""

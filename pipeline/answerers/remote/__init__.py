"""Whole answers from an OpenAI-compatible server."""

"""Gets answers from a remote OpenAI-compatible server."""

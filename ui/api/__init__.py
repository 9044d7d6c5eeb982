"""The HTTP API. It shares its server, engine and caches with the chat page."""

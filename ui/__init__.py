"""The user interfaces: CLI, web pages, HTTP API and desktop window. They hold no model logic."""

"""Continuous batching over a paged KV pool. It knows tokens and visual spans, not files or chats."""

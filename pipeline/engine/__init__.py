"""Continuous batching over a paged KV pool. It knows tokens and visual spans, and nothing of files or chats."""

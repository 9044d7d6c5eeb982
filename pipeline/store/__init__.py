"""Stores data on disk: chats and uploads, which belong to the user, and caches, which are disposable."""

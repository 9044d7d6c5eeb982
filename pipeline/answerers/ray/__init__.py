"""Engines as Ray Serve replicas, behind one process that keeps the chats."""

"""Runs engines as Ray Serve replicas, behind one front-end process that stores the chats."""

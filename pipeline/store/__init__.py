"""What is on disk: chats and uploads, which are the user's, and caches, which are disposable."""

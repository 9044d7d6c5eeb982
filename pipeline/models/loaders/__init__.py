"""One loader for each back end. A loader is imported only when its back end is chosen."""

"""The desktop app's window."""

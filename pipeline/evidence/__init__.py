"""Finds evidence: the frames and speech that a question needs beyond a video's overview (its base frames)."""

"""What a question needs beyond a video's overview: the times that it names, the speech, and found moments."""

"""Answers that Frametalk works out from checks of single frames, instead of leaving them to the model.

A small model sees one frame well, but cannot keep many frames apart. So it is only asked yes-or-no questions
about one frame at a time, and times, order and counts are computed from its replies.
"""

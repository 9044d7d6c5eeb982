"""Compares models on a suite of questions: runs them, collects verdicts and exports the results."""

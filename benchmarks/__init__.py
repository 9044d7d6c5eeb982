"""Speed, as ratios within one run. Nothing here runs in the tests."""

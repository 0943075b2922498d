"""Tunes a study's arms. The searches themselves, such as `RateSearch`, are in searches.py."""

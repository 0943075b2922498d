"""A small English-to-Chinese corpus, generated from a grammar."""

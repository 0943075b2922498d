"""The tokenizers family."""

"""Parts, their options, and the registry that finds them in plugins."""

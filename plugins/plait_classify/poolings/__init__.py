"""Ways to turn a text's states into one vector."""

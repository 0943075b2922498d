"""What `plait plugin new` writes."""

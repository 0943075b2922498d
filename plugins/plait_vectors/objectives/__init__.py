"""What word and document vectors are trained to do, in plain torch."""

"""The one module that holds all of a run's weights."""

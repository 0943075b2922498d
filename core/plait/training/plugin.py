from plait.training.gradient import plait_parts  # noqa: F401

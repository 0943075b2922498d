"""Studies, reports and the inspection of models."""

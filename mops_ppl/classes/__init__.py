"""Model classes: parameters, a default prior, likelihood terms, a value and a planner."""

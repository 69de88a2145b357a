"""The stacking ensemble: members that give features, a head on each, and a logistic regression on top."""

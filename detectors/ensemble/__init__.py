"""The stacking ensemble: members that give features, a linear head on each, and a logistic regression on top."""

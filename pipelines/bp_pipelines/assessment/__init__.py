"""What judges a model: its scores, the baselines, its columns' importances, leaks, and remarks in words."""

"""From trained trials to a model: the ensemble, any refit, and the test scores."""

"""MLflow: writing through the journal, and reading back."""

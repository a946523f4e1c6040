"""A trained model: its encoder, its predictions and its stored form."""

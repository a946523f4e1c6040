"""From raw rows to predictions. A saved model carries this package, so it imports only `bp` and the base modules."""

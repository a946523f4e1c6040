"""Training the trials, each as far as the search wants it."""

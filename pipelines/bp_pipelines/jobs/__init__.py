"""A job is one run or one sweep, with a folder under outputs/ until MLflow holds its result."""

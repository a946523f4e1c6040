"""From the command line and YAML to typed, frozen configs and search spaces."""

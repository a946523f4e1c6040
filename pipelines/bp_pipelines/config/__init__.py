"""From the command line and YAML to a typed, frozen config."""

"""The commands from Python, and the estimators. Their public names are those of `bp_pipelines` itself."""

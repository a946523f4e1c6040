space: {}
method: auto

defaults:
  - default
  - _self_

method: grid

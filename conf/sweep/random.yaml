defaults:
  - default
  - _self_

method: random

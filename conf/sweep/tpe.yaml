defaults:
  - default
  - _self_

method: tpe

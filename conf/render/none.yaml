defaults: [auto, _self_]
backend: none

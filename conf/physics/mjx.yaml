defaults: [auto, _self_]
engine: mjx

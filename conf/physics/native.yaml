defaults: [auto, _self_]
engine: native

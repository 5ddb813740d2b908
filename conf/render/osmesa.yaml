defaults: [auto, _self_]
backend: osmesa

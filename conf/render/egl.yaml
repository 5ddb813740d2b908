defaults: [auto, _self_]
backend: egl

defaults: [auto, _self_]
backend: xvfb

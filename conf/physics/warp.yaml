defaults: [auto, _self_]
engine: warp

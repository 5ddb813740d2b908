defaults: [custom, _self_]
name: humanoid
builtin: humanoid

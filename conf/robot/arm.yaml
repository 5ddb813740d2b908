defaults: [custom, _self_]
name: arm
builtin: arm

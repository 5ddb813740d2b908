defaults: [custom, _self_]
name: quadruped
builtin: quadruped

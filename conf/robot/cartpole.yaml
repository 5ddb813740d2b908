defaults: [custom, _self_]
name: cartpole
builtin: cartpole
control: direct
action_scale: 1
substeps: 2

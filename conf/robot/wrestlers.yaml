defaults: [custom, _self_]
name: wrestlers
builtin: wrestlers
agents: [red_, blue_]
control: direct
action_scale: 1
substeps: 4

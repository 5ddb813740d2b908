# An algorithm of your own. Further keys are passed to its class.
_target_: ???
name: custom
rollout_steps: null  # null takes it from `sizes`

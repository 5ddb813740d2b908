actor:
  _target_: rlpipe.ppo.networks.Mlp
actor_layers: null   # null takes them from `sizes`
critic_layers: null

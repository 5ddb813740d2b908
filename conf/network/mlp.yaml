actor:
  _target_: rlpipe.learn.networks.Mlp
actor_layers: null   # null takes them from `sizes`
critic_layers: null
critic:
  _target_: rlpipe.learn.networks.mlp_critic
actor_group: actor   # the observation group that each network reads
critic_group: critic
emphasis: {}         # a factor on the normalised values of observation terms, where there are such

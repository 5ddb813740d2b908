actor:
  _target_: rlpipe.learn.networks.Gru
  carry_size: 64
actor_layers: null   # the first comes before the GRU, the others after it
critic_layers: null
critic:
  _target_: rlpipe.learn.networks.mlp_critic
encoder:
  _target_: rlpipe.learn.encoders.Conv
actor_group: actor   # the observation group that each network reads
critic_group: critic
activation: elu
init: lecun
emphasis: {}

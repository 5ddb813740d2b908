actor:
  _target_: rlpipe.ppo.networks.Gru
  carry_size: 64
actor_layers: null   # the first comes before the GRU, the others after it
critic_layers: null

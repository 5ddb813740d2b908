actor:
  _target_: rlpipe.learn.networks.Mlp
actor_layers: null   # null takes them from `sizes`
critic_layers: null
critic:
  _target_: rlpipe.learn.networks.mlp_critic
encoder:             # for the actor's images, if it has any
  _target_: rlpipe.learn.encoders.Conv
actor_group: actor   # the observation group that each network reads
critic_group: critic
activation: elu      # elu, relu, tanh or silu
init: lecun          # weight initialisation: lecun, orthogonal (as in CleanRL) or torch (PyTorch's default)
emphasis: {}         # {term: factor}: scales observation terms after any normalisation

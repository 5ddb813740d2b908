rollout_steps: null  # null takes it from `sizes`
epochs: 4
minibatches: 8
gamma: 0.97
gae_lambda: 0.95
clip: 0.2
value_clip: null    # how far an update may move a value, as `clip` bounds the policy; null is off
entropy: 0.005
value_weight: 1.0
max_grad_norm: 1.0
grad_clip: separate  # separate clips the actor's and the critic's gradients each; joint, both together
lr: 1.0e-3
schedule: adaptive  # adaptive (to target_kl), linear (down to zero) or constant
target_kl: 0.015
min_lr: 1.0e-5      # the bounds of the adaptive learning rate
max_lr: null        # null is lr times max_lr_factor
max_lr_factor: 3
init_std: 0.6
min_std: 0.02       # at most init_std
max_std: 3.0        # without these bounds, the std could vanish or diverge when rewards are flat
std_lr_factor: 1    # factor on the learning rate, for the std only
normalize_advantages: batch  # over the whole batch, each minibatch, or none
normalize_values: false      # the critic predicts returns in units of their running mean and std
normalize_obs: true          # by their running mean and std
normalize_steps: null        # freeze those statistics after this many steps; null never does
ema_steps: 0        # evaluate and export a moving average of the actor over so many environment steps
symmetry: false     # also learn from each sample's left-right mirror image; null tests whether it can
equivariant: false  # build that symmetry into the MLPs, in place of mirroring samples; null infers it
losses: {}          # further terms of the loss, each with a _target_ and a weight

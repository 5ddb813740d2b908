rollout_steps: null  # null takes it from `sizes`
epochs: 4
minibatches: 8
gamma: 0.97
gae_lambda: 0.95
clip: 0.2
entropy: 0.005
value_weight: 1.0
max_grad_norm: 1.0  # for the actor, and again for the critic
lr: 1.0e-3
schedule: adaptive  # adaptive (to target_kl), linear (down to zero) or constant
target_kl: 0.015
min_lr: 1.0e-5      # the adaptive rule stays between these two
max_lr: null        # null is lr times max_lr_factor
max_lr_factor: 3
init_std: 0.6
min_std: 0.02       # at most init_std. null is 0.02, and 0.2 for a biped
max_std: 3.0        # without rewards to go by, the std would vanish or run away
std_lr_factor: 1    # on the rate, for the std alone
average_over: 1     # updates; what is evaluated and exported is a running mean of the actor
refine_after: null  # updates. From then on 1 - gamma, 1 - gae_lambda and target_kl are divided by:
refine_factor: 2
caution: 0          # a further cost of a termination. With refine_after it sets in then, and is whole
caution_ramp: 3     # after this many times refine_after more. null is 1, and 3 for a biped
polish_after: null  # updates. Then target_kl is divided by refine_factor again, and min_std is 0.02
normalize_steps: null  # the observations' mean and std are those of this many first steps; null is all
symmetry: false     # also learn from each sample's left-right mirror image; null infers it
equivariant: false  # build that symmetry into the MLPs, in place of mirroring samples; null infers it
hint: false         # at first, also copy the actions in the observation group `hint`; null infers it
hint_weight: 1.5    # of that loss. It fades to nothing within:
hint_for: 150       # updates
losses: {}          # further terms of the loss, each with a _target_ and a weight

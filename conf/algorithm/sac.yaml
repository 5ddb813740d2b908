# Soft actor-critic for many environments. docs/sac.md says when to choose it.
_target_: rlpipe.learn.sac.SAC
name: sac
sizes:  # in place of the task's `sizes`, which are for PPO
  cpu: {num_envs: 64, rollout_steps: 32, total_steps: 2_000_000, layers: [128, 128],
        critic_layers: [256, 256], batch_size: 256, buffer_steps: 500_000}
  gpu: {num_envs: 1024, rollout_steps: 16, total_steps: 20_000_000, layers: [512, 256, 128],
        critic_layers: [768, 384, 192], batch_size: 2048, buffer_steps: 2_000_000}
rollout_steps: null  # null takes these three from `sizes` above
batch_size: null
buffer_steps: null   # the replay buffer's capacity, in environment steps
replay_ratio: 4      # transitions that are learnt from, for each one that is collected
gamma: 0.98
n_step: 3            # rewards that are summed before the target bootstraps
lr: 1.0e-3           # of the actor, the critics and the temperature
tau: 0.02            # how far the target critics move towards the critics in an update
actor_every: 2       # updates of the critics for each update of the actor and the temperature
atoms: 101           # of each critic's distribution over returns
init_alpha: 0.01     # the temperature, in units where the largest return so far is 4
target_std: 0.15     # the target entropy is a Gaussian's with this std, as a share of max_action
noise_correlation: 0.7  # between the exploration noise of two consecutive steps; 0 is white noise
max_action: 2        # actions lie within this, or within task.action_clip if that is less

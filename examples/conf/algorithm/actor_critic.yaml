_target_: actor_critic.ActorCritic
name: actor_critic
rollout_steps: 8
lr: 3.0e-3
gamma: 0.95
std: 0.3

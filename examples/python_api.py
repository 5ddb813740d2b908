"""Train, load the policy, and step it through an environment. Arguments are further overrides."""

import sys

import jax

import rlpipe

run = rlpipe.train("task=cartpole", "exp_dir=outputs/from-python", *sys.argv[1:])
policy = rlpipe.load_policy(run.folder)
env = rlpipe.make_env("task=cartpole", "num_envs=64")

state, carry, returns = env.reset(jax.random.key(0)), None, 0.0
for _ in range(env.episode_steps):
    action, carry = policy(state.obs, carry)
    state = env.step(state, action)
    returns += state.reward
print(f"Mean return: {returns.mean():.2f} here, and {run.scores['return']:.2f} in its evaluation.")

# The scripted gait is for PPO from scratch on more legs than two, with a servo target for each joint.
ppo:
  losses: {imitation: null}
task:
  observations: {scripted_gait: null}

# Removes the scripted gait, which suits only PPO from scratch, over two legs and joint position actions.
ppo:
  losses: {imitation: null}
task:
  observations: {scripted_gait: null}

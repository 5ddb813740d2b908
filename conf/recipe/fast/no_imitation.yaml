# Removes the scripted gait. It needs PPO from scratch, more than two legs, and joint position actions.
ppo:
  losses: {imitation: null}
task:
  observations: {scripted_gait: null}

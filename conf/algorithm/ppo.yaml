_target_: rlpipe.learn.ppo.PPO
name: ppo  # its settings are under `ppo`

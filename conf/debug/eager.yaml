no_jit: [terms]
num_envs: 2
iterations: 2

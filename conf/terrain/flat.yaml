kind: flat
levels: 6           # the rest is for rough ground
tile_m: 8.0
cell_m: 0.1
max_slope: 0.4      # rise over run, at the top level
max_bump: 0.12      # m, from trough to crest
max_step: 0.12      # m
seed: 0

engine: auto
threads: null               # for native; null takes the cores that the job was given
contacts_per_world: null    # for warp's buffers; null sizes them from the model
constraints_per_world: null
deterministic: false        # on a GPU, repeat and resume bit for bit, at some cost in speed
provisional: false          # set by rlpipe: `auto` chose on a login node, and the job chooses again

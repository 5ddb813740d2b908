defaults: [custom, _self_]
name: g1
menagerie: unitree_g1  # gains, pose and gait are inferred
self_collisions: true  # or its legs would pass through each other

defaults: [custom, _self_]
name: g1
menagerie: unitree_g1

defaults: [custom, _self_]
name: g1
menagerie: unitree_g1  # the inferred gains and pose fall less often than the usual hand-set ones

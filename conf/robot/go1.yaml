defaults: [custom, _self_]
name: go1
menagerie: unitree_go1

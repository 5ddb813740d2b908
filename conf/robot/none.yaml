# For a task whose environment brings its own model.
defaults: [custom, _self_]
name: none

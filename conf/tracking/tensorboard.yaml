# Needs the extra `tensorboard`. Events go to tensorboard/ in the run folder.
defaults: [base, _self_]
chosen: {tensorboard: true}

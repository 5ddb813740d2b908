# Needs the extra `wandb`. WANDB_MODE, WANDB_ENTITY and the login are read by W&B itself.
defaults: [base, _self_]
chosen: {wandb: true}

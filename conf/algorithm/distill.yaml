# A student learns to act like a teacher that sees more. Epochs, minibatches and the critic follow `ppo`.
_target_: rlpipe.learn.distill.Distill
name: distill
teacher: null  # a run or checkpoint folder; the student's run keeps a copy
lr: 1.0e-3
std: 0.15      # the student's action noise, so that it also learns to recover
imitation: 1   # the weight of the squared error from the teacher's action
surrogate: 0   # the weight of PPO's own loss. On a schedule, distillation fades into PPO

exp_dir: null          # the run folder; null makes a new one under outputs/
name: null             # these three label the run, in `status` and in the trackers
notes: null
tags: []               # a list of words, or a mapping
seed: 0
device: auto           # auto, cpu or gpu
sizes_for: null        # cpu or gpu: train with that device's `sizes`, on any device; null is the device in use
num_envs: null         # null takes it from `sizes`
total_steps: null      # environment steps; null takes it from `sizes`, times robot.steps_factor
init_from: null        # a run or checkpoint folder whose policy this run starts from
accept_changes: false  # resume although the training config differs from the run's
agent: policy          # for play: policy, zero, random, or the clip itself
incident: null         # for replay: an incident's folder; null takes the run's latest NaN

sizes:  # defaults by device for the nulls above and in `network` and `ppo`; tasks adjust them
  cpu: {num_envs: 256, rollout_steps: 24, total_steps: 1_500_000, layers: [128, 128, 64]}
  gpu: {num_envs: 4096, rollout_steps: 24, total_steps: 200_000_000, layers: [512, 256, 128]}

recipe:                # for walking, choose one with recipe=fast or recipe=standard
  name: null
  cases: {}            # changes that hold under conditions, such as `biped`; see docs/recipes.md
  conditions: []       # set by rlpipe: the conditions that held for this run
schedules: {}          # KEY: {steps: [...], values: [...]}, for a numeric key of the task or the algorithm

checkpoint:
  every_s: 60
  keep: 3              # how many of the latest are kept, in addition to the best
  load: latest         # for eval, play, export and init_from: latest, best or a step

eval:
  every: 100           # iterations between evaluations during training; 0 turns them off
  episodes: 16
  background: null     # evaluate on the host's cores while training goes on; null is on for GPUs
  record: false        # also write episodes.npz
  sweep: []            # for eval: any of friction, payload, push, latency
  friction: [0.05, 0.1, 0.2, 0.4, 0.8, 1.2]
  payload: [0, 0.25, 0.5, 0.75, 1.0, 1.5]      # share of the robot's mass, added to its base
  push: [0, 0.5, 1.0, 1.5, 2.0, 3.0]           # m/s, every 3 s
  latency: [0, 0.02, 0.04, 0.06, 0.08, 0.12]   # s

export:
  motors: null         # for deploy.yaml: the joints in the order of the robot's motors

identify:
  log: null            # a robot's log, or a list of them. Without one, the command writes a chirp
  joints: null         # the joints of the chirp, or of a PACE file's columns; null is all, in the file's order
  export: null         # an export to compare with the log, in place of a fit
  held_out: 0.25       # the share at each log's end that is not fitted
  check_gains: true    # refuse a log that was recorded with other gains than robot.kp and robot.kd
  seconds: 20          # this key and the following ones shape the chirp
  rate_hz: 200
  frequency_hz: [0.2, 8]
  amplitude: 0.3       # rad, at most
  max_speed: 4.0       # rad/s; also at most half of a URDF's velocity limit

play:
  viewer: auto         # window, browser or video; auto is a window if there is a display
  port: 8080

compare:
  metric: auto         # any key of metrics.jsonl; auto is eval/return, or task.scores if rewards differ
  direction: auto      # maximize or minimize; auto is that in task.scores, or else maximize
  curves: []           # the metrics to plot; empty is the ranking, the return and the task's metrics
  against: steps       # or time

ui:
  port: 5000

watchdog:
  stall_s: 120         # a phase counts as stalled after this long at the earliest
  slowdown: 10         # ... and only after this many times its longest duration so far
  first_time: 30       # a phase of unknown duration may take this many times stall_s while it uses the CPU
  max_restarts: 3      # in a row, without a new checkpoint between them

guards:
  max_state: 1.0e5     # a step with larger joint positions, velocities or actions is a bad step
  max_reward: 1.0e6
  max_observation: 1.0e9
  max_bad_share: 0.01  # the share of bad steps that an iteration may have
  patience: 5          # stop after this many iterations in a row above that share, or with a rejected update
  max_incidents: 5     # NaN reports per run; later faults are only counted
  check_memory: true   # refuse a run that is estimated not to fit
  check_robot: true    # refuse a robot that fails the quick test of `rlpipe check`
  collapse_drop: 0.5   # a sudden loss of this share of the return is a collapse; null turns it off
  value_runaway: 1000  # growth of the value loss by this factor is an incident; null turns it off
  rollbacks: 0         # how many times a collapse may roll the run back to its best checkpoint
  rollback_lr: 0.3     # factor on the learning rate at each rollback

xla:
  matmul_precision: highest  # for the networks only: highest is float32; high and default allow TF32
  triton_gemm: true
  preallocate: false
  cache: true          # keep compiled programs, and named robots' models, on disk
  clear_cache: false
  cpu_devices: null    # devices that the CPU is split into; null is one per core, for the rollout

debug:  # what the profiles in debug/ switch on
  stop_on_nan: false
  phase_timings: false
  memory: false
  statistics: false
  carry: false
  profile: false
  no_jit: []           # any of loop, update, rollout, terms
  num_envs: null       # this and `iterations` shrink the run
  iterations: null

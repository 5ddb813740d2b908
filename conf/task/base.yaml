# What every task starts from. A term set to null is left out.
name: ???
body: plain       # what to look for in the robot: legged, arm or plain
whole_body: false # the policy moves all motors, and not only those of the legs or the arm
collisions: null  # floor or all, for a robot without legs, unless robot.collisions is set
table: false      # an arm works at a table, with its tool pointing down
grasps: null      # the entity that the arm's gripper must be able to hold
clip: null        # a motion file, or a list of them
clip_fps: null    # frames per second, for clips that do not state it
policy: null      # a run or checkpoint folder, for the action term trained_policy; the run keeps a copy
control_dt: 0.02  # s
episode_s: 20
action_clip: 5
actuation:
  latency: [0, 0]   # s, drawn for each episode
  drop_share: 0     # the share of actions that are dropped; the previous one is held
  encoder_bias: 0   # rad, the largest bias; drawn for each joint and episode
  clamp: false      # keep ctrl within the actuators' and the joints' ranges, in the export too
opponent: null
scene: null       # entities besides the robot and the ground: a mapping, or a list with names
actions: {}       # empty means one rlpipe.env.actions.joint_position, on all of robot.joints
contacts: {}
cameras: {}       # depth cameras, by name
commands: {}
observations:
  actor: {}
  critic: {}      # what the critic sees besides the actor's terms, which it gets without noise
withheld: []      # names of actor observation terms to give to the critic only
rewards: {}       # per second: a step earns weight * term * control_dt
min_reward: null  # the sum of the rewards is clipped from below at this; at 0, ending early never pays
terminations: {}
events: {}
metrics: {}
scores: {}        # keys of eval.json, each maximize or minimize. The first ranks runs whose rewards differ
tests: {}         # run on the export in plain MuJoCo at the end of a run; they decide its verdict
markers: {}
curriculum: {}
make: null        # in place of all terms: a function that builds a whole environment
env: null         # passed to `make` as its argument `name`

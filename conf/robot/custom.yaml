# Every null is inferred from the model. `rlpipe check` writes the guesses to a file like this.
name: custom
path: null            # an MJCF or URDF file
builtin: null         # ... or a model that ships with rlpipe
menagerie: null       # ... or a robot of MuJoCo Menagerie
packages: {}          # URDF: folder of each package://NAME, where it is not near the file

base: null            # the name of the base body
up: null              # +x, -y and so on, in the file's base frame
forward: null
feet: null            # the names of the foot bodies
end_effector: null    # site or body
joints: null          # the joints that the policy moves; the others hold the default pose
agents: null          # for two agents in one world: the prefix of each one's names
keyframe: null        # where the default pose comes from
default_pose: {}      # joint: rad or m. Here and below, a name may be a regular expression
joint_range: {}       # joint: [low, high], in place of the file's
height: null          # m, the base's height when the robot stands
gait: trot            # trot, pace, bound or walk; or each foot's phase in periods, as a list or {foot: phase}
gait_period: null     # s; null is one of the next two, times the cube root of the height in m
gait_period_1m: 0.61
biped_gait_period_1m: 0.485  # shorter, since a biped recovers its balance by stepping
swing_height: null    # m
slip_scale: null      # factor on the reward foot_slip; null is half the number of feet, tripled for ant-like legs
steps_factor: null    # factor on the task's default total_steps; null is 1, or biped_steps_factor
biped_steps_factor: 4  # bipeds must learn to balance before they can learn to walk

control: position     # position (PD servos), or direct (the action scales the model's own ctrl)
kp: null              # N m/rad: a number, {joint: number}, or "model" to keep the file's servos
full_torque_at: 0.3   # rad; a leg's inferred kp is at most its torque limit divided by this. A lower kp lags
biped_full_torque_at: 0.3
kd: null              # N m s/rad
leg_damping_s: 0.015  # a legged robot's inferred kd is at least this times its kp; twice that with no armature
biped_damping_s: 0.045  # the same for a biped; with less, exploration noise drowns out its rewards
effort_limit: null    # N m, in place of the file's
armature: null        # kg m^2, of the rotors; null adds it only where a servo would be unstable
damping: null         # N m s/rad, passive, apart from kd. For legs, null moves the file's damping into kd; model keeps it
frictionloss: null    # N m of dry friction, in place of the file's
latency: null         # [low, high] s; it becomes task.actuation.latency, unless you set that
randomization: {}     # {armature, damping, frictionloss or bias: {joint: [low, high]}}; it becomes task.events.motors
action_scale: null    # rad per unit of action
sensors: []           # the MuJoCo sensors that terms read; the others are not computed

collisions: null      # feet, floor, all or none; null is the whole body with legs, else task.collisions or all
self_collisions: null # if collisions is null: false means floor for legs; true lets an arm collide with itself
meshes: keep          # keep, or primitives: colliding meshes become capsules and boxes
cylinders: keep       # keep, or capsules: colliding cylinders and ellipsoids become capsules
max_hull_vertices: null
# For the next nine, "model" keeps what the file says.
cone: pyramidal
integrator: implicitfast
solver_iterations: null       # at most; null takes it from solver_limits
solver_tolerance: 1.0e-4
line_search_iterations: null  # likewise
margin: 0             # m, of contacts; MJX has none for meshes and height fields
foot_condim: 3
foot_solimp: null     # null stiffens feet that are softer than MuJoCo's default, since they slip
foot_solref: null     # null is as stiff as the time step allows, for the same reason
substeps: 4           # physics steps per control step, at least; stiff springs get more
# Solver and line search iterations. MJX iterates until its slowest environment converges, so it gets fewer.
solver_limits: {usual: [20, 8], mjx: [3, 2]}

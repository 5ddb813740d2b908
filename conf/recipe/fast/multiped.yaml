# Changes for robots with more than two legs.
schedules:
  # Once the robot walks, a fall must cost more, or it risks one to follow a sharp command sooner.
  task.rewards.fall.weight: {steps: [5.0e+5, 2.0e+6], values: [-8, -38]}
task:
  rewards: {foot_heading: null}

# Changes for robots with more than two legs.
task:
  rewards: {foot_heading: null}

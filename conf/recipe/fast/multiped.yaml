# More legs than two.
task:
  rewards: {foot_heading: null}

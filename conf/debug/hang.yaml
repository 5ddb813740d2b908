# @package _global_
debug:
  phase_timings: true
watchdog:
  stall_s: 15
  slowdown: 4

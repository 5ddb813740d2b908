"""Terms that favour one side, and terms that only seem to."""

import jax
import jax.numpy as jnp


def foot_lift(state, foot):
    return state.feet.height[foot]


def feet_lift(state):
    return state.feet.height.sum()


def speed(state, axis):
    return state.base_lin_vel[axis]


def rolled_left(state):
    return state.projected_gravity[1] > 0.5


def shove(state, key, low, high):
    sideways = jax.random.uniform(key, minval=low, maxval=high)
    return state.with_physics(qvel=state.qvel.at[1].add(sideways))


def side_wind(state, key):
    return state.with_force(state.robot.info.base, jnp.array([0.0, 5.0, 0.0]))

"""A task's terms, imported, and the shapes that they give a world."""

from typing import Any

import jax
import jax.numpy as jnp

from rlpipe.config.sections.cameras import DEPTH
from rlpipe.config.sections.task import EXTENDED, PRIVILEGED, Task
from rlpipe.env.protocol import TIME_OUT, Image, Input
from rlpipe.env.state import State
from rlpipe.env.task import actuation, commands, episode, filming, sensing
from rlpipe.env.terms import Bound, Overrides, bind_all, no_breakpoints
from rlpipe.errors import UserError
from rlpipe.scene.scene import Scene

Quantities = dict[str, jax.Array]
MODES = ("startup", "reset", "interval", "step")


class BoundTask:
    """A task's terms, imported and bound to a scene. `template` has the shapes of a `State`."""

    def __init__(self, config: Task, scene: Scene) -> None:
        self.config, self.scene = config, scene
        own = {g: bind_all(f"observations.{g}", t) for g, t in config.observations.groups.items()}
        self.sensed = {g: terms for g, terms in own.items() if terms and g != PRIVILEGED}
        if config.withheld and EXTENDED in own:
            kept = [name for name in own[EXTENDED] if name not in config.withheld]
            self.sensed[EXTENDED] = {name: own[EXTENDED][name] for name in kept}
        for group, named in self.sensed.items():  # images come last
            self.sensed[group] = dict(
                sorted(named.items(), key=lambda it: it[1].config.target == DEPTH)
            )
        self.groups = self.sensed | _privileged(own)
        self.images = {
            name: Image(*camera.config.resolution[::-1], camera.period)
            for name, camera in scene.cameras.items()
            if any(name in g and g[name].config.target == DEPTH for g in self.sensed.values())
        }
        self.observations = {t.key: t for terms in self.groups.values() for t in terms.values()}
        self.rewards = bind_all("rewards", config.rewards)
        self.terminations = bind_all("terminations", config.terminations)
        self.metrics = bind_all("metrics", config.metrics)
        self.markers = bind_all("markers", config.markers)
        self.curricula = bind_all("curriculum", config.curriculum, positional=2)
        self.commands = bind_all("commands", config.commands, positional=2)
        self.gates = {  # the critic gets an actor's term as that is gated for the actor
            term.key: {
                (self.commands | terms)[name].key: limit
                for name, limit in sensing.gates_of(term, terms, self.commands).items()
            }
            for terms in reversed(self.groups.values())
            for term in terms.values()
        }
        events = bind_all("events", config.events, positional=2)
        self.events = {
            mode: [e for e in events.values() if e.config.mode == mode] for mode in MODES
        }
        self.actions = [actuation.bind_actions(config, scene, robot) for robot in scene.robots]
        self.inner = self.actions[0][0].inner
        self.action_names = [name for action in self.actions[0] for name in action.names]
        self.causes = list(dict.fromkeys([*self.terminations, TIME_OUT]))
        self.episode_steps = config.steps(config.episode_s)
        if not scene.training:
            for term in commands.with_method(self.commands, "evaluation_steps"):
                self.episode_steps = term.method("evaluation_steps", {}, scene)
        terms = [*self.commands.values(), *self.observations.values(), *self.rewards.values()]
        self.quantities = ["policy.action", "physics.qpos", "physics.qvel", *(t.key for t in terms)]
        with no_breakpoints():
            self._learn_shapes()

    def blank(self) -> State:
        """One world in the keyframe `home`, before any event."""
        state = episode.blank_state(self.scene, self.config, len(self.action_names))
        return state.replace(inner=self.inner.blank()) if self.inner else state

    def command_columns(self) -> dict[str, slice]:
        """Where each command lies in the observation `command`."""
        columns, start = {}, 0
        for name, value in sorted(self.template.commands.items()):
            columns[name], start = slice(start, start + value.size), start + value.size
        return columns

    def sense(self, state: State, overrides: Overrides) -> Quantities:
        """Compute physics, commands and noise-free observations, by config key, a row per agent."""
        views = state.views()
        found = {"physics.qpos": state.qpos, "physics.qvel": state.qvel}
        for name, term in self.commands.items():
            found[term.key] = jnp.stack([view.commands[name] for view in views])
        for key, term in self.observations.items():
            found[key] = jnp.stack([floats(term(overrides, view)).ravel() for view in views])
        return found | {k: sensing.gated(found[k], gates, found) for k, gates in self.gates.items()}

    def _learn_shapes(self) -> None:
        """Trace the terms once, to learn which fields, memories and sizes a world needs."""

        def probe() -> tuple[State, Quantities]:
            shared = commands.initial_shared(self.commands)
            state = episode.apply_events(self.events["reset"], self.blank(), {})
            state = commands.draw_commands(self.commands, state, self.config, shared)
            state = episode.apply_events(self.events["interval"], state, {})
            changing = set(state.fields)
            state = episode.apply_events(self.events["startup"], state, {})
            stepped = episode.apply_events(self.events["step"], state, {})
            fields = state.fields | episode.mocap_fields(stepped)
            changing |= set(episode.mocap_fields(stepped))
            persistent = state.persistent.replace(fields={name: fields[name] for name in changing})
            return stepped.replace(fields=fields, persistent=persistent), self.sense(stepped, {})

        state, found = jax.eval_shape(probe)
        self.command_size = sum(value.size for value in state.commands.values())
        for robot, terms in zip(self.scene.robots, self.actions, strict=True):
            actuation.check_controls(self.config, robot, terms, self.command_size)
        self.sizes = {key: found[key].shape[1] for key in self.observations}
        for key in (key for key, size in self.sizes.items() if not size):
            raise UserError(f"{key} returns no numbers. Fix it, or remove it with {key}=null.")
        self.inputs = {
            group: [
                Input(
                    name, self.sizes[term.key], term.config.history if group in self.sensed else 1
                )
                for name, term in terms.items()
            ]
            for group, terms in self.groups.items()
        }
        frames = jax.eval_shape(lambda: sensing.blank_frames(self.sensed, self.sizes))
        frames |= jax.eval_shape(lambda: filming.blank_frames(self.scene))
        self.template = state.replace(agents=tuple(a.replace(frames=frames) for a in state.agents))


def floats(value: Any) -> jax.Array:
    """A term's result as float32."""
    return jnp.asarray(value, jnp.float32)


def _privileged(groups: dict[str, dict[str, Bound]]) -> dict[str, dict[str, Bound]]:
    """The critic's group: the actor's terms without its images, followed by its own."""
    extended = {n: t for n, t in groups.get(EXTENDED, {}).items() if t.config.target != DEPTH}
    own = groups.get(PRIVILEGED, {})
    for name, term in own.items():
        if name in extended or term.config.noise or term.config.history > 1 or term.config.delay[1]:
            raise UserError(
                f"{term.key}: the critic sees all of the actor's terms already, and its own have "
                "no noise, delay or history."
            )
    return {PRIVILEGED: extended | own} if extended or own else {}

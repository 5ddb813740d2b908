"""Whether a task's terms treat the left and the right alike, tested on mirrored states.

The launcher, which has no JAX, runs this module as a process of its own.
"""

import itertools
import json
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.parts import EnvSettings
from rlpipe.config.sections.schedules import values_at
from rlpipe.config.validate import validate
from rlpipe.env import curricula
from rlpipe.env.factory import actuated_scene
from rlpipe.env.state import State
from rlpipe.env.symmetry.mirror import mirror_map, mirror_of_term
from rlpipe.env.symmetry.mirrored_states import MirroredStates, field_image, mirrored_hills
from rlpipe.env.task import commands, episode
from rlpipe.env.task.bound import BoundTask, floats
from rlpipe.env.terms import Bound, Overrides, no_breakpoints
from rlpipe.errors import UserError
from rlpipe.physics.compiling import options_for
from rlpipe.scene.reflection import Reflection

STATES, DRAWS = 512, 8  # pairs of states, and how often a random term is drawn in each
SHARE = 0.1  # of a term's mean deviation, by which it may differ between a state and its image
NOISE = 10  # in standard errors; two samples of one distribution lie closer together than this
Arrays = dict[str, np.ndarray]


def asymmetry(
    config: EnvSettings, read: Collection[str], model: Path, skipped: Collection[str] = ()
) -> str | None:
    """Describe the first term that favours one side, if any.

    `read` are the observation groups that the networks read. Keys in `skipped` are not tested.
    """
    scene = actuated_scene(config, model, training=True)
    mirror = Reflection(scene.robots[0])
    if config.terrain.is_uneven:
        scene = scene.on(mirrored_hills(mirror))
    task = BoundTask(config.task, scene)
    groups = set(read) & set(task.groups)
    try:
        for group in groups:
            mirror_map(task, group)
    except UserError as error:
        return str(error)
    observed = {term.key: term for group in sorted(groups) for term in task.groups[group].values()}
    with no_breakpoints():
        test = _SymmetryTest(task, mirror, observed, skipped)
        plans = config.schedules
        steps = {step for plan in plans.values() for step in plan.steps} or {0}
        for level, step in itertools.product((1, 0) if config.task.curriculum else (1,), steps):
            ramped = curricula.overrides_at(config.task, dict.fromkeys(task.curricula, level))
            overrides = {**ramped, **{k: jnp.asarray(v) for k, v in values_at(plans, step).items()}}
            if finding := test.run({**overrides, **commands.initial_shared(task.commands)}):
                return finding
    return None


class _SymmetryTest:
    """Compares the terms' values in random states and in their mirror images.

    Observations, rewards and terminations must agree state by state, and commands and events in
    distribution. Arrays of results are (2, rows, ...): for the states, and for their images.
    """

    def __init__(
        self,
        task: BoundTask,
        mirror: Reflection,
        observed: Mapping[str, Bound],
        skipped: Collection[str],
    ) -> None:
        self.task, self.mirror, self.observed, self.skipped = task, mirror, observed, skipped
        self.states = MirroredStates(task, mirror, STATES)
        self._draw, self._values, self._effects = (
            jax.jit(jax.vmap(function, (0, 0, None)), compiler_options=options_for())
            for function in (self._commands_of, self._values_of, self._effects_of)
        )

    def run(self, overrides: Overrides) -> str | None:
        """Describe the first asymmetry under these config values, if there is one."""
        many = self.states.repeated(DRAWS)
        drawn, memory = _call(self._draw, many, None, overrides)
        given, recalled = jax.tree.map(lambda leaf: leaf[0, :STATES], (drawn, memory))
        signs, values = self._command_signs(given, recalled, overrides)
        for key in self._tested(self.observed):
            if _differ_by_row(values[key][1], self._image(key, values[key][0])):
                return f"{key} does not mirror as `mirror: {self.observed[key].config.mirror}` says"
        for name, term in self.task.commands.items():
            own, other = drawn[name]
            if term.key not in self.skipped and _differ_in_distribution(own * signs[name], other):
                return f"{term.key} asks for one side more than for the other"
        terminations = self.task.terminations.values()
        for terms, join in (
            (self.task.rewards.values(), np.sum),
            ([term for term in terminations if term.config.time_out], np.any),
            ([term for term in terminations if not term.config.time_out], np.any),
        ):
            # Two one-sided terms may be each other's mirror image.
            found = [t.key for t in terms if t.key in values and _differ_by_row(*values[t.key])]
            if found and _differ_by_row(*join([values[key] for key in found], axis=0)):
                return f"{' or '.join(found)} changes when left and right are swapped"
        return self._events(many, (drawn, memory), overrides)

    def _tested(self, terms: Mapping[str, Bound]) -> list[str]:
        return [term.key for term in terms.values() if term.key not in self.skipped]

    def _image(self, key: str, values: np.ndarray) -> np.ndarray:
        order, sign = mirror_of_term(self.observed[key], values.shape[-1], self.task)
        return values[..., order] * sign

    def _command_signs(
        self, drawn: Arrays, memory: Any, overrides: Overrides
    ) -> tuple[Arrays, Any]:
        """The sign of each command's elements in a mirror, and all terms' values with those signs.

        They are the signs under which the observations mirror as their `mirror` says.
        """
        signs = {name: np.ones(value.shape[1], np.float32) for name, value in drawn.items()}

        def attempt() -> tuple[float, Any]:
            both = {name: np.stack([value, value * signs[name]]) for name, value in drawn.items()}
            given = both, jax.tree.map(lambda leaf: np.stack([leaf, leaf]), memory)
            values = _call(self._values, self.states.pairs, given, overrides)
            gaps = (values[key][1] - self._image(key, values[key][0]) for key in self.observed)
            return sum(np.abs(gap).mean() for gap in gaps), values

        least, values = attempt()
        for sign, place in ((s, place) for s in signs.values() for place in range(len(s))):
            sign[place] = -1
            gap, flipped = attempt()
            if gap < least:
                least, values = gap, flipped
            else:
                sign[place] = 1
        return signs, values

    def _events(self, many: Any, given: Any, overrides: Overrides) -> str | None:
        if not any(map(self._events_of, self.task.events)):
            return None
        for mode, effects in _call(self._effects, many, given, overrides).items():
            for name, (values, changes) in effects.items():
                own = field_image(self.mirror, name, changes[0], mirrored=True)
                other = field_image(self.mirror, name, changes[1], mirrored=False)
                size = np.abs(field_image(self.mirror, name, values[1], mirrored=False)).mean(0)
                if _differ_in_distribution(
                    own, other, slack=0 if name in ("qpos", "qvel") else 0.02 * size
                ):
                    found = " or ".join(event.key for event in self._events_of(mode))
                    return f"{found} changes {name} more on one side than on the other"
        return None

    def _events_of(self, mode: str) -> list[Bound]:
        return [event for event in self.task.events[mode] if event.key not in self.skipped]

    def _commands_of(self, sample: Any, given: None, overrides: Overrides) -> Any:
        """Draw the commands twice, since one draw may depend on the one before."""
        state, task = self.states.state(sample), self.task
        for _ in range(2):
            state = state.replace(age=jnp.zeros_like(state.age))
            state = commands.draw_commands(task.commands, state, task.config, overrides)
        return state.commands, state.command_memory

    def _values_of(self, sample: Any, given: Any, overrides: Overrides) -> dict[str, jax.Array]:
        task, state = self.task, self.states.state(sample, *given)
        if state.memory:  # step events fill it in, from the state before
            before = state.replace(physics=sample["before"])
            state = state.replace(
                memory=episode.apply_events(task.events["step"], before, overrides).memory
            )
        values = {
            key: floats(term(overrides, state)).ravel() for key, term in self.observed.items()
        }
        for term in (*task.rewards.values(), *task.terminations.values()):
            if term.key not in self.skipped:
                weight = term.setting("weight", overrides) if hasattr(term.config, "weight") else 1
                values[term.key] = (
                    weight * floats(term(overrides, state)).sum(keepdims=True).ravel()
                )
        return values

    def _effects_of(self, sample: Any, given: Any, overrides: Overrides) -> Any:
        """By mode and by quantity: its value after the events, and the change that they made."""
        effects, running = {}, self.states.state(sample, *given)
        for mode in filter(self._events_of, self.task.events):
            starts = mode in ("startup", "reset")
            before = running.replace(physics=self.task.blank().physics) if starts else running
            after = episode.apply_events(self._events_of(mode), before, overrides)
            old, new = self._quantities(before), self._quantities(after)
            changed = [n for n, value in after.fields.items() if value is not before.fields.get(n)]
            effects[mode] = {name: (new[name], new[name] - old[name]) for name in new} | {
                name: (after.field(name), after.field(name) - before.field(name))
                for name in changed
            }
        return effects

    def _quantities(self, state: State) -> dict[str, jax.Array]:
        """qpos and qvel, without the base's position and heading, which the policy cannot see."""
        qpos = self.states.displacement(state.qpos)
        start = state.robot.root[1]
        return {"qpos": qpos.at[start : start + 6].set(self.states.lean(state)), "qvel": state.qvel}


def _call(function: Callable[..., Any], pairs: Any, given: Any, overrides: Overrides) -> Any:
    """Call a function of rows with arrays of shape (2, rows, ...)."""
    rows = jax.tree.map(
        lambda leaf: leaf.reshape(2 * leaf.shape[1], *leaf.shape[2:]), (pairs, given)
    )
    results = jax.device_get(function(*rows, overrides))
    return jax.tree.map(lambda leaf: leaf.reshape(2, len(leaf) // 2, *leaf.shape[1:]), results)


def _differ_by_row(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether any column of two arrays (rows, n) differs, row by row, by more than `SHARE`."""
    both = np.nan_to_num(np.stack([own, other]).astype(float), posinf=0, neginf=0)
    gaps = np.abs(both[0] - both[1]).mean(axis=0)
    spread = np.abs(both - np.median(both, axis=(0, 1))).mean(axis=(0, 1))
    return bool((gaps > SHARE * spread + 1e-4 * np.abs(both).mean(axis=(0, 1)) + 1e-6).any())


def _differ_in_distribution(
    own: np.ndarray, other: np.ndarray, slack: np.ndarray | float = 0
) -> bool:
    """Whether two samples (rows, n) differ in the distribution of any column (Wasserstein's)."""
    gaps = np.abs(np.sort(own, axis=0) - np.sort(other, axis=0)).mean(axis=0)
    spread = np.maximum(own.std(axis=0), other.std(axis=0))
    return bool((gaps > NOISE * spread / len(own) ** 0.5 + slack + 1e-4).any())


def main() -> None:
    """Write the finding as JSON. Arguments: config file, model folder, output, keys to skip."""
    file, model, answer, *skipped = sys.argv[1:]
    try:
        config = validate(json.loads(Path(file).read_text()))
        read = config.network.actor_group, config.network.critic_group
        finding = asymmetry(config.environment, read, Path(model), skipped)
    except UserError as error:
        finding = f"its terms cannot be tested: {str(error).splitlines()[0].rstrip('.')}"
    Path(answer).write_text(json.dumps(finding))


if __name__ == "__main__":
    main()

"""The summary of a run's config that is printed when it starts."""

from rlpipe.config.schema import Config
from rlpipe.config.sections.schedules import Schedule
from rlpipe.system.resources import accelerator_plugins, visible_gpus


def describe(config: Config) -> str:
    """The lines that name the task, robot, device, sizes, network and recipe."""
    network = config.network
    task, learner = config.task, config.algorithm.target.rpartition(".")[2]
    if config.learning is not config.algorithm:
        learner = f"{network.actor.target.rpartition('.')[2]} {network.actor_layers}"
    subject = task.env or task.make.target if task.make else config.robot.name
    physics = "" if task.make else f"physics={config.physics.engine}, "
    lines = [
        f"{task.name} with {subject} on the {config.device.upper()}: {physics}"
        f"num_envs={config.worlds}, total_steps={config.steps:,}, {learner}, seed={config.seed}",
        *_recipe(config),
    ]
    if config.device == "cpu" and visible_gpus() and not accelerator_plugins():
        lines.append(
            "There is a GPU here, but JAX cannot use it: install the extras `cuda` and `warp`."
        )
    return "\n".join(lines)


def _recipe(config: Config) -> list[str]:
    """The main choices of the recipe, the algorithm and the schedules, one per line."""
    task, recipe, lines = config.task, config.recipe, []
    if recipe.name:
        parts = [f"{len(task.rewards)} rewards"]
        if task.min_reward is not None:
            parts.append(f"their sum clipped at {task.min_reward:g}")
        if "gait_phase" in task.observations.actor and config.robot.gait_period:
            parts.append(f"a gait clock of {config.robot.gait_period} s")
        case = f" ({', '.join(recipe.conditions)})" if recipe.conditions else ""
        lines.append(f"  Recipe {recipe.name}{case}: {', '.join(parts)}")
    if not config.teacher:  # distillation overrides most of `ppo`
        lines += [f"  {line}" for line in config.learning.summary()]
    return lines + [f"  {key}: {_points(plan)}" for key, plan in config.schedules.items()]


def _points(schedule: Schedule) -> str:
    points = zip(schedule.values, schedule.steps, strict=True)
    text = ", ".join(f"{value} at step {_steps(step)}" for value, step in points)
    return text.replace(".0 at", " at")


def _steps(count: float) -> str:
    return f"{count / 1e6:.3g}M" if count >= 1e5 else f"{count:,.0f}"

"""Train mjlab's Go1 velocity task on flat ground with rsl_rl. `peers.py` runs this file.

The runner gets no folder to log to, so it starts no logger, online or not, and saves nothing.
"""

import contextlib
import functools
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg
from mjlab.utils.torch import configure_torch_backends
from peer_protocol import CONTROL_DT, EPISODES, MAX_GRAVITY_Z, Finished, Order, Trial

TASK = "Mjlab-Velocity-Flat-Unitree-Go1"
NEVER_S = 1e6


def recipe(order: Order) -> tuple[Any, Any]:
    """The configs of the task and of the agent."""
    task, agent = load_env_cfg(TASK), load_rl_cfg(TASK)
    task.scene.num_envs, task.seed = order.worlds, agent.seed
    agent.logger, agent.upload_model = "tensorboard", False
    if shape := order.shape:
        task.decimation, task.sim.mujoco.timestep = shape.substeps, CONTROL_DT / shape.substeps
        agent.num_steps_per_env = shape.rollout_steps
        agent.algorithm.num_learning_epochs = shape.epochs
        agent.algorithm.num_mini_batches = shape.minibatches
        agent.actor.hidden_dims = agent.critic.hidden_dims = tuple(shape.layers)
    return task, agent


@functools.cache
def calm_env(device: str, clip_actions: float | None) -> RslRlVecEnvWrapper:
    """The task without noise, pushes, randomisation or commands of its own."""
    task = load_env_cfg(TASK)
    task.scene.num_envs, task.episode_length_s, task.curriculum = EPISODES, NEVER_S, {}
    task.observations["actor"].enable_corruption = False
    task.events = {name: event for name, event in task.events.items() if event.mode == "reset"}
    twist = task.commands["twist"]
    twist.resampling_time_range = (NEVER_S, NEVER_S)
    twist.heading_command, twist.ranges.heading = False, None
    twist.rel_standing_envs = twist.rel_world_envs = 0.0
    return RslRlVecEnvWrapper(ManagerBasedRlEnv(task, device), clip_actions)


def walk(runner: MjlabOnPolicyRunner, commands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The walking test in the peer's own simulator."""
    env = calm_env(runner.device, runner.env.clip_actions)
    robot, twist = (
        env.unwrapped.scene["robot"].data,
        env.unwrapped.command_manager.get_term("twist"),
    )
    policy, errors, fallen = runner.get_inference_policy(runner.device), [], []
    with torch.inference_mode():
        seen = env.reset()[0]
        standing = robot.root_link_pos_w[:, 2].clone()
        for command in torch.as_tensor(commands, device=runner.device):
            twist.vel_command_b[:] = command
            seen, _, ended, _ = env.step(policy(seen))
            errors.append((robot.root_link_lin_vel_b[:, :2] - command[:, :2]).norm(dim=1))
            tipped = robot.projected_gravity_b[:, 2] > MAX_GRAVITY_Z
            fallen.append(ended.bool() | tipped | (robot.root_link_pos_w[:, 2] < standing / 2))
    runner.alg.train_mode()
    return torch.stack(errors).cpu().numpy(), torch.stack(fallen).cpu().numpy()


def main() -> None:
    """Train until the trial has what it needs."""
    trial = Trial()
    device = "cuda:0" if trial.order.gpu else "cpu"
    configure_torch_backends()
    task, agent = recipe(trial.order)
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(task, device), agent.clip_actions)
    runner = MjlabOnPolicyRunner(env, asdict(agent), None, device)

    def on_update(it: int, **_: Any) -> None:  # the losses are on the host, so the device is done
        steps = (it + 1) * agent.num_steps_per_env * env.num_envs
        trial.mark(steps, functools.partial(walk, runner))

    runner.logger.log = on_update
    with contextlib.suppress(Finished):
        runner.learn(agent.max_iterations, init_at_random_ep_len=True)
    trial.save()


if __name__ == "__main__":
    main()

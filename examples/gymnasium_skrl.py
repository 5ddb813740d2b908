"""Cartpole through Gymnasium's vector API, trained by the PPO of skrl: pip install skrl."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from skrl.agents.jax.ppo import PPO
from skrl.envs.wrappers.jax import wrap_env
from skrl.memories.jax import RandomMemory
from skrl.models.jax import DeterministicMixin, GaussianMixin, Model
from skrl.trainers.jax import SequentialTrainer
from skrl.utils import set_seed

import rlpipe

WORLDS, ROLLOUT, STEPS, EPISODE = 256, 25, 3750, 250


class Actor(GaussianMixin, Model):
    def __init__(self, **spaces: Any) -> None:
        Model.__init__(self, **spaces)
        GaussianMixin.__init__(self)

    @nn.compact
    def __call__(self, inputs: dict[str, Any], role: str) -> Any:
        log_std = self.param("log_std", lambda _: jnp.full(self.num_actions, -0.5))
        return layers(inputs["observations"], self.num_actions), {"log_std": log_std}


class Critic(DeterministicMixin, Model):
    def __init__(self, **spaces: Any) -> None:
        Model.__init__(self, **spaces)
        DeterministicMixin.__init__(self)

    @nn.compact
    def __call__(self, inputs: dict[str, Any], role: str) -> Any:
        return layers(inputs["observations"], 1), {}


def layers(values: Any, outputs: int) -> Any:
    for _ in range(2):
        values = nn.tanh(nn.Dense(64)(values))
    return nn.Dense(outputs)(values)


class Rewards(VectorWrapper):
    """Keeps each step's mean reward."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.means: list[float] = []

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.means.append(result[1].mean())
        return result


set_seed(0)
rewards = Rewards(rlpipe.make_gym("task=cartpole", f"num_envs={WORLDS}"))
env = wrap_env(rewards, wrapper="gymnasium")
spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
models = {"policy": Actor(**spaces), "value": Critic(**spaces)}
for role, model in models.items():
    model.init_state_dict(role=role)
settings = {
    **{"rollouts": ROLLOUT, "learning_epochs": 4, "mini_batches": 4, "discount_factor": 0.98},
    **{"learning_rate": 2e-3, "experiment": {"write_interval": 0, "checkpoint_interval": 0}},
}
memory = RandomMemory(memory_size=ROLLOUT, num_envs=WORLDS)
agent = PPO(models=models, memory=memory, cfg=settings, **spaces)
SequentialTrainer(env=env, agents=agent, cfg={"timesteps": STEPS, "headless": True}).train()

returns = np.reshape(rewards.means, (-1, EPISODE)).sum(axis=1)
print(f"The return went from {returns[0]:.2f} to {returns[-1]:.2f}, of at most 10.")

"""Run by ML-Agents' own Python: writes results folders of random networks, with what they compute.

Adam takes one step of size 0 with each weight as its own gradient, so every first moment is a tenth of its weight.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.torch_utils import torch
from mlagents.trainers.buffer import AgentBuffer, BufferKey
from mlagents.trainers.model_saver.torch_model_saver import TorchModelSaver
from mlagents.trainers.poca.optimizer_torch import TorchPOCAOptimizer
from mlagents.trainers.policy.torch_policy import TorchPolicy
from mlagents.trainers.ppo.optimizer_torch import TorchPPOOptimizer
from mlagents.trainers.sac.optimizer_torch import TorchSACOptimizer
from mlagents.trainers.settings import RunOptions
from mlagents.trainers.torch_entities.agent_action import AgentAction
from mlagents.trainers.torch_entities.encoders import Normalizer
from mlagents.trainers.torch_entities.networks import SharedActorCritic, SimpleActor
from mlagents.trainers.trajectory import ObsUtil
from mlagents_envs.base_env import ActionSpec, BehaviorSpec, ObservationSpec, ObservationType
from mlagents_envs.base_env import DimensionProperty as Dimension

ROWS, STEPS = 6, 3
DIMENSIONS = {
    1: (Dimension.NONE,),
    2: (Dimension.VARIABLE_SIZE, Dimension.NONE),
    3: (Dimension.NONE, Dimension.TRANSLATIONAL_EQUIVARIANCE, Dimension.TRANSLATIONAL_EQUIVARIANCE),
}
OPTIMIZERS = {"ppo": TorchPPOOptimizer, "poca": TorchPOCAOptimizer, "sac": TorchSACOptimizer}


def build(case, settings):
    sensors = [
        ObservationSpec(tuple(s["shape"]), DIMENSIONS[len(s["shape"])], ObservationType(int(s["goal"])), s["name"])
        for s in case["spec"]["sensors"]
    ]
    actions = case["spec"]["actions"]
    spec = BehaviorSpec(sensors, ActionSpec(actions["continuous"], tuple(actions["branches"])))
    sac, shared = settings.trainer_type == "sac", getattr(settings.hyperparameters, "shared_critic", False)
    options = {"conditional_sigma": sac, "tanh_squash": sac}
    if shared:
        options["stream_names"] = [signal.value for signal in settings.reward_signals]
    policy = TorchPolicy(0, spec, settings.network_settings, SharedActorCritic if shared else SimpleActor, options)
    gail = "mlagents.trainers.torch_entities.components.reward_providers.gail_reward_provider"
    with mock.patch(f"{gail}.demo_to_buffer", return_value=(None, None)):
        return spec, policy, OPTIMIZERS[settings.trainer_type](policy, settings)


def disturb(modules):
    for module in modules:
        if isinstance(module, torch.nn.Module):
            for name, parameter in module.named_parameters():
                if parameter.requires_grad:
                    parameter.data += torch.randn_like(parameter) * (0.2 if "bias" in name else 0.02)
            for part in module.modules():
                if isinstance(part, Normalizer) and part.normalization_steps == 1:
                    part.update(torch.linspace(-1, 3, 5 * len(part.running_mean)).reshape(5, -1))
    for module in modules:
        if isinstance(module, torch.optim.Adam):
            for parameter in module.param_groups[0]["params"]:
                parameter.grad = parameter.data.clone() if parameter.requires_grad else None
            module.param_groups[0]["lr"] = 0.0
            module.step()


def outputs(spec, policy, optimizer, kind):
    own, mate = ([torch.rand(ROWS, *sensor.shape) for sensor in spec.observation_specs] for _ in range(2))
    continuous = torch.randn(ROWS, spec.action_spec.continuous_size)
    choices = [torch.randint(size, (ROWS,)) for size in spec.action_spec.discrete_branches]
    action = AgentAction(continuous, choices)
    memory = torch.randn(1, ROWS // STEPS, policy.m_size)
    recurrence = {"memories": memory, "sequence_length": STEPS}
    flat = action.to_flat(spec.action_spec.discrete_branches)
    found = {"own": own, "mate": mate, "actions": flat, "memory": memory[0]}

    def stacked(values):
        return torch.stack([value.reshape(ROWS, -1) for value in values.values()], 1)

    if kind == "poca":
        found["value"] = stacked(optimizer.critic.critic_pass([own, mate], **recurrence)[0])
        found["baseline"] = stacked(optimizer.critic.baseline(own, ([mate], [action]), **recurrence)[0])
    else:
        found["value"] = stacked(optimizer.critic.critic_pass(own, **recurrence)[0])
    if kind == "sac":
        found["q1"], found["q2"] = map(stacked, optimizer.q_network(own, continuous, **recurrence))
        found["target"] = stacked(optimizer.target_network(own, **recurrence)[0])
    else:
        stats = policy.actor.get_stats(
            own, action, torch.ones(ROWS, sum(spec.action_spec.discrete_branches)), **recurrence
        )
        found["log_probs"], found["entropy"] = stats["log_probs"].flatten(), stats["entropy"]
    return found | rewards(optimizer, own, mate, continuous, choices)


def rewards(optimizer, own, mate, continuous, choices):
    batch, found = AgentBuffer(), {}
    for index, (now, then) in enumerate(zip(own, mate)):
        batch[ObsUtil.get_name_at(index)].extend(now.numpy())
        batch[ObsUtil.get_name_at_next(index)].extend(then.numpy())
    batch[BufferKey.CONTINUOUS_ACTION].extend(continuous.numpy())
    if choices:
        batch[BufferKey.DISCRETE_ACTION].extend(torch.stack(choices, 1).numpy())
    batch[BufferKey.DONE].extend(np.zeros(ROWS))
    batch[BufferKey.MASKS].extend(np.ones(ROWS))
    for name, signal in optimizer.reward_signals.items():
        if name == "curiosity":
            found[name] = signal._network.compute_reward(batch)
            found["inverse"] = signal._network.compute_inverse_loss(batch)
        elif name != "extrinsic":
            found[name] = torch.as_tensor(signal.evaluate(batch))
    return found


def main(folder):
    register_trainer_plugins()
    torch.manual_seed(0)
    cases = yaml.safe_load((folder / "cases.yaml").read_text(encoding="utf-8"))
    options = RunOptions.from_dict({"behaviors": {name: case["settings"] for name, case in cases.items()}})
    for name, case in cases.items():
        settings = options.behaviors[name]
        spec, policy, optimizer = build(case, settings)
        disturb([policy.actor, *(each for each in optimizer.get_modules().values() if each is not policy.actor)])
        if settings.trainer_type == "poca":
            optimizer.critic.network_body._current_max_agents.data.fill_(5)
        if name.startswith("Stale"):  # only the actor's normaliser moves on
            for part in policy.actor.modules():
                if isinstance(part, Normalizer):
                    part.update(torch.randn(9, len(part.running_mean)) * 3)
        saver = TorchModelSaver(settings, str(folder / name))
        saver.register(policy)
        saver.register(optimizer)
        policy.set_step(123)
        saver.save_checkpoint(name, 123)
        with torch.no_grad():  # after saving, because scoring moves RND's normaliser
            torch.save(outputs(spec, policy, optimizer, settings.trainer_type), folder / f"{name}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

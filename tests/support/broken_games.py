"""For each warning sign, a game or a config that is broken in just that way."""

from support.cue_game import block

RIVALS = {"self_play": {"save_steps": 1000, "team_change": 2000, "swap_steps": 500}}
WILD = {"learning_rate": 1, "learning_rate_schedule": "constant", "beta": 0}
STEPS = {"max_steps": 8000, "summary_freq": 100_000}


def broken(crowd, hyperparameters=(), network=(), rival=None, **more):
    return block(hyperparameters, network, **STEPS | more), [crowd, *([crowd | rival] if rival else [])]


SCALED = {"normalize": True}
# Each is a list of days. A later day resumes the run.
BROKEN = {
    "input_scale": [broken({"scale": 1200})],
    "constant_inputs": [broken({"size": 3, "dead": 0.5})],
    "normalizer": [broken({"shift": 330}, network=SCALED), broken({}, network=SCALED, max_steps=10_000)],
    "endless_episodes": [broken({"length": 10**9})],
    "instant_episodes": [broken({"length": 1})],
    "step_limit": [broken({"cut": True, "blind": True, "gain": -0.01})],
    "one_team": [broken({"pay": "win"}, **RIVALS)],
    "no_winner": [broken({"pay": 0}, rival={"team": 1}, **RIVALS)],
    "rating_only": [
        broken(
            {"pay": "luck", "length": 1, "agents": 64},
            {"batch_size": 2048, "buffer_size": 2048, "num_epoch": 1},
            rival={"team": 1},
            max_steps=32_000,
            self_play={"save_steps": 1000, "window": 1, "play_against_latest_model_ratio": 0},
        )
    ],
    "no_reward": [broken({"pay": 0})],
    "reward_scale": [broken({"gain": 5000})],
    "constant_reward": [broken({"pay": 0.1})],
    "objective_missing": [broken({}, objective="Sucess")],
    "objective_falls": [broken({"pay": "farm"}, {"learning_rate": 0.001}, objective="Game/Right")],
    "objective_stuck": [broken({}, objective="Reward/Time")],
    "ends_early": [broken({"agents": 1, "length": 40, "fatal": 3, "pay": -0.5})],
    "stands_still": [broken({"agents": 1, "length": 20, "fatal": 3, "pay": -0.001})],
    "action_bounds": [broken({"blind": True, "scale": 30_000, "branches": [], "continuous": 1}, {"learning_rate": 0})],
    "entropy": [broken({"blind": True}, WILD)],
    "critic": [broken({"blind": True})],
    "entropy_weight": [broken({"gain": 3000}, {"steps_per_update": 8, "learning_rate": 0.01}, trainer_type="sac")],
    "not_numbers": [broken({"gain": 1e14, "scale": 1e14}, reward_signals={"extrinsic": {"strength": 1e10}})],
    "collapse": [broken({"blind_after": 5000}, checkpoint_interval=2000)],
}

"""Two-player games, played as a new user would: `paceline init`, train what it wrote, then judge the exported model.

    pip install open_spiel
    python -m benchmarks.opponents kuhn leduc tictactoe connectfour --seeds 1 2 3
    python -m benchmarks.opponents duel penalty soccer --seeds 1 2 3

The first four have an outside judge. In the others, the model meets one that was trained for as many steps with
ML-Agents' kind of self-play. All but `duel` and `penalty` take their rules from OpenSpiel (Lanctot et al. 2019).
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import paceline
from benchmarks.games import game_parser
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.settings.assignments import read_assignments
from paceline.studies.starting_config import starting_config
from paceline.studies.survey import survey
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.embedded import EmbeddedEnv
from paceline_envs.scenes.scene import F, Scene, vector
from paceline_envs.scenes.teams import Duel, Penalty
from paceline_envs.specs import ActionSpec, SensorSpec

BEHAVIOR = "Player"
STEPS = {
    "kuhn": 200_000,
    "leduc": 500_000,
    "tictactoe": 300_000,
    "connectfour": 500_000,
    "duel": 60_000,
    "penalty": 60_000,
    "soccer": 100_000,
}
MATCH_GAMES = 1000  # from each side


class SpielGame(Scene):
    """Either team may get either seat."""

    behaviors = (BEHAVIOR, BEHAVIOR)
    agents = 64
    area_size = 2
    max_steps = 1000
    title: str

    def build(self) -> None:
        import pyspiel

        self.game = pyspiel.load_game(self.title)
        self.states = [self.game.new_initial_state() for _ in range(self.count // 2)]
        self.seats = np.zeros(self.count, int)

    def see(self, state: Any, seat: int) -> np.ndarray:
        return np.array(state.information_state_tensor(seat), F)

    def deal(self, state: Any) -> None:
        while state.is_chance_node():
            outcomes = state.chance_outcomes()  # all equally likely in these games
            state.apply_action(outcomes[self.rng.integers(len(outcomes))][0])

    def begin(self, who: np.ndarray) -> None:
        for area in np.unique(who // 2):
            self.states[area] = self.game.new_initial_state()
            self.seats[2 * area : 2 * area + 2] = self.rng.permutation(2)
            self.deal(self.states[area])

    def observe(self) -> list[np.ndarray]:
        return [np.stack([self.see(self.states[agent // 2], seat) for agent, seat in enumerate(self.seats.tolist())])]

    def move(self, state: Any, choices: list[int]) -> None:
        """`choices` are by seat."""
        state.apply_action(choices[state.current_player()])

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seats = self.seats.reshape(-1, 2)
        choices = np.take_along_axis(discrete.reshape(-1, 2), seats, 1)
        for state, pair in zip(self.states, choices.tolist()):
            self.move(state, pair)
            self.deal(state)
        rewards = np.take_along_axis(np.array([state.returns() for state in self.states]), seats, 1)
        return rewards.ravel(), np.repeat([state.is_terminal() for state in self.states], 2)


class Soccer(SpielGame):
    """Littman 1994. Both players move at every step, and a game without a goal is cut off."""

    title = "markov_soccer"
    sensors = (vector(121),)
    actions = ActionSpec(0, (5,))
    max_steps = 100

    def see(self, state: Any, seat: int) -> np.ndarray:
        return np.array([*state.observation_tensor(seat), seat], F)

    def move(self, state: Any, choices: list[int]) -> None:
        state.apply_actions(choices)


class TurnBased(SpielGame):
    draws = 2000  # of the model's move in each position, when it is judged

    def asking(self) -> np.ndarray:
        return np.repeat([state.current_player() for state in self.states], 2) == self.seats

    def forbidden(self) -> np.ndarray:
        return np.repeat([state.legal_actions_mask() for state in self.states], 2, axis=0) == 0

    def chances(self, policy: Policy, states: list[Any]) -> np.ndarray:
        """Counted from what the model answers, since that is all that a game sees."""
        seen = np.stack([self.see(state, state.current_player()) for state in states])
        legal = np.array([state.legal_actions_mask() for state in states], bool)
        one_hots = np.eye(legal.shape[1])
        return sum(one_hots[policy.act([seen], legal).discrete[:, 0]] for _ in range(self.draws)) / self.draws

    def judge(self, policy: Policy) -> float:
        """Exploitability: what a perfect opponent wins in a game, over both seats."""
        from open_spiel.python.algorithms.exploitability import exploitability
        from open_spiel.python.policy import TabularPolicy

        table = TabularPolicy(self.game)
        table.action_probability_array[:] = self.chances(policy, table.states)
        return float(exploitability(self.game, table))


class Kuhn(TurnBased):
    title = "kuhn_poker"
    sensors = (vector(11),)
    actions = ActionSpec(0, (2,))


class Leduc(TurnBased):
    title = "leduc_poker"
    sensors = (vector(30),)
    actions = ActionSpec(0, (3,))


class Board(TurnBased):
    """Planes of one's own pieces, the other's, and empty cells."""

    planes: tuple[int, int, int]  # where OpenSpiel keeps the first player's, the second's and the empty

    def see(self, state: Any, seat: int) -> np.ndarray:
        board = np.array(state.observation_tensor(0), F).reshape(3, -1)
        return board[[self.planes[seat], self.planes[1 - seat], self.planes[2]]].reshape(self.sensors[0].shape)


class TicTacToe(Board):
    title = "tic_tac_toe"
    sensors = (vector(27),)
    actions = ActionSpec(0, (9,))
    planes = (2, 1, 0)
    draws = 300

    def judge(self, policy: Policy) -> float:
        """Exploitability, over boards rather than the far more numerous histories."""
        boards = {}
        waiting = [self.game.new_initial_state()]
        while waiting:
            if str(state := waiting.pop()) not in boards and not state.is_terminal():
                boards[str(state)] = state
                waiting += [state.child(move) for move in state.legal_actions()]
        chances = dict(zip(boards, self.chances(policy, list(boards.values()))))
        known: dict[tuple[str, int], float] = {}

        def won(state: Any, seat: int) -> float:
            if state.is_terminal():
                return float(state.returns()[seat])
            if (key := (str(state), seat)) not in known:
                after = np.array([won(state.child(move), seat) for move in state.legal_actions()])
                is_mine = state.current_player() == seat
                known[key] = after.max() if is_mine else after @ chances[str(state)][state.legal_actions()]
            return known[key]

        return float(np.mean([won(self.game.new_initial_state(), seat) for seat in (0, 1)]))


class ConnectFour(Board):
    title = "connect_four"
    sensors = (SensorSpec("Board", (3, 6, 7), "image"),)
    actions = ActionSpec(0, (7,))
    planes = (0, 1, 2)
    draws = 1

    def judge(self, policy: Policy) -> float:
        """The share of 200 games won against a tree search of 100 simulations, with draws as halves."""
        import pyspiel

        rival = pyspiel.MCTSBot(self.game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, 100, 100, True, 0, False)
        results = []
        for seat in [0, 1] * 100:
            state = self.game.new_initial_state()
            while not state.is_terminal():
                is_mine = state.current_player() == seat
                state.apply_action(int(self.chances(policy, [state]).argmax()) if is_mine else rival.step(state))
            results.append((state.returns()[seat] + 1) / 2)
        return float(np.mean(results))


GAMES: dict[str, type[Scene]] = {
    game.__name__.lower(): game for game in (Kuhn, Leduc, TicTacToe, ConnectFour, Duel, Penalty, Soccer)
}


def open_game(name: str, options: EnvOptions) -> EmbeddedEnv:
    return EmbeddedEnv([GAMES[name](options.seed)])


def train(name: str, seed: int, assignments: list[str], with_recipe: bool = True) -> dict[str, Policy]:
    """The exported models, by behaviour."""
    options = EnvOptions("python:benchmarks.opponents:open_game", args=(f"name={name}",))
    with closing(open_game(name, options)) as env:
        config = yaml.safe_load(starting_config(survey(env, steps=200, seconds=600, seed=0), options))
    for block in config["behaviors"].values():
        block["max_steps"] = STEPS[name]
        block["self_play"] = {"strength_checks": False}
        if not with_recipe:
            block["recipe"] = ["efficient", "discrete"] if "tactics" in block["recipe"] else ["efficient"]
            block["self_play"] |= {"save_steps": STEPS[name] // 12, "team_change": STEPS[name] // 6}
    config["env_settings"]["seed"] = seed
    with tempfile.TemporaryDirectory() as folder:
        config["checkpoint_settings"] = {"results_dir": folder, "run_id": name}
        keys = [f"behaviors.{behavior}.{each}" for behavior in config["behaviors"] for each in assignments]
        paceline.train(config, overrides=read_assignments(keys))
        return {each: Policy(Path(folder, name, f"{each}.onnx"), seed=0) for each in config["behaviors"]}


def head_to_head(name: str, ours: dict[str, Policy], theirs: dict[str, Policy]) -> list[float]:
    """The share won from each side, with draws as halves."""
    shares = []
    for team, behavior in enumerate(GAMES[name].behaviors):
        with closing(open_game(name, EnvOptions(seed=12345 + team))) as env:
            score = play(env, {behavior: ours[behavior]}, MATCH_GAMES, team=team, others=theirs)[behavior]
        shares.append(float(np.mean(np.sign(score.returns)) + 1) / 2)
    return shares


def run(name: str, seed: int, assignments: list[str]) -> dict[str, Any]:
    models = train(name, seed, assignments)
    scene = GAMES[name](12345)
    if isinstance(scene, TurnBased):
        return {"game": name, "seed": seed, "score": round(scene.judge(models[BEHAVIOR]), 3)}
    shares = head_to_head(name, models, train(name, seed, [], with_recipe=False))
    return {"game": name, "seed": seed, "score": round(float(np.mean(shares)), 3), "by_side": shares}


def main() -> None:
    options = game_parser(__doc__, GAMES).parse_args()
    for seed in options.seeds:
        for name in options.games:
            print(json.dumps(run(name, seed, options.set)), flush=True)


if __name__ == "__main__":
    main()

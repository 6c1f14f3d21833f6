"""A worker owns one environment: it answers each request, then books it, then talks to the learner."""

import queue
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from paceline.inference.acting import Decider, Decision, open_session
from paceline.rollout.groups import GroupTrajectories
from paceline.rollout.messages import Brief, Ended, Orders, Plan, Report, Seat
from paceline.rollout.screening import Screen, rounds
from paceline.rollout.trajectories import Trajectories
from paceline.rollout.watchdog import Watchdog
from paceline_envs.env import Actions, Env, Steps
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.opening import open_env
from paceline_envs.specs import BehaviorSpec

GLANCE_SECONDS = 0.5  # how often a worker whose game is silent checks that it is still wanted


class Dismissed(Exception):
    """The learner has finished, or is gone."""


@dataclass
class Table:
    """Everything a worker keeps for one seat."""

    decider: Decider
    trajectories: Trajectories
    screen: Screen = field(default_factory=Screen)
    recorded: bool = True
    entropies: list[np.ndarray] = field(default_factory=list)


Round = tuple[Table, np.ndarray | None, Steps | None, Steps | None, Decision | None]


class Worker:
    """Runs the same in a thread, a process or a Ray actor: `post` goes to the learner, and `deliver` comes from it."""

    def __init__(self, plan: Plan, post: Callable[[Report | Ended], None]) -> None:
        self.plan, self.post = plan, post
        self.inbox: queue.SimpleQueue[Orders | None] = queue.SimpleQueue()
        self.dismissed = threading.Event()
        self.watchdog = Watchdog(plan.options.timeout_wait, self._give_up)
        self.random = np.random.default_rng(plan.options.seed % 2**32)
        self.specs: dict[Seat, BehaviorSpec] = {}
        self.briefs: dict[str, Brief] = {}
        self.tables: dict[Seat, Table] = {}
        self.report = Report()
        self.clock: Counter[str] = Counter()  # decisions per behaviour
        self.next_report: dict[str, int] = {}
        self.deadlines: deque[dict[str, int]] = deque()  # per unanswered report, the clock that must not be passed
        self.reset_ordered = False
        self.ordered_lesson = self.lesson = self.match = 0

    def deliver(self, orders: Orders | None) -> None:
        """None dismisses the worker. Safe from any thread."""
        if orders is None:
            self.dismissed.set()
        self.inbox.put(orders)

    def run(self) -> None:
        if not self.plan.options.is_unity:  # UnityEnv has its own timeouts
            self.watchdog.start()
        try:
            with self.watchdog:
                self.env: Env = open_env(self.plan.options)
            try:
                self._play()
            finally:
                self.env.close()
        except Dismissed:
            pass
        except PacelineError as error:
            self.post(Ended(error))
        except Exception:
            self.post(Ended(traceback.format_exc()))
        finally:
            self.watchdog.stop()

    def _give_up(self) -> None:
        """The last word of a worker whose environment hangs. Should that wake up, nothing more is heard of it."""
        post, self.post = self.post, lambda _: None
        self.deliver(None)
        options = self.plan.options
        hung = f"{options.path} has not answered for {options.timeout_wait:g} seconds."
        post(Ended(EnvStopped(f"{hung} If it can need that long to start or to take a step, raise --timeout-wait.")))

    def _play(self) -> None:
        self._obey(self.inbox.get())
        self._reset()
        while not self.dismissed.is_set():
            started = time.perf_counter()
            try:
                with self.watchdog:
                    request = self.env.receive(GLANCE_SECONDS)
            except EnvStopped:
                self._send_report()
                raise
            received = time.perf_counter()
            if self.tables:
                self.report.game_seconds += received - started
            if request is None:
                continue
            if met := {Seat(*steps[:2]): steps.spec for steps in request if steps[:2] not in self.tables}:
                self._meet(met)
                received = time.perf_counter()
            if self.reset_ordered:
                self._reset()
                continue
            self._book(self._answer(request))
            self.report.acting_seconds += time.perf_counter() - received
            self._keep_pace()

    def _answer(self, request: Sequence[Steps]) -> list[Round]:
        played: list[Round] = []
        reply = []
        for steps in request:
            table = self.tables[steps[:2]]  # type: ignore[index]  # a Seat hashes as its tuple
            steps, spoiled = table.screen.clean(steps)
            sent = []
            for ending, deciding in rounds(steps):
                decision = None
                if ending is not None:
                    table.decider.forget(ending.ids)
                if deciding is not None:
                    decision = table.decider.decide(deciding.ids, deciding.observations, deciding.allowed)
                    sent.append(decision.sent)
                played.append((table, spoiled, ending, deciding, decision))
            reply.append(sent[0] if len(sent) == 1 else _joined(sent, steps.spec))
        with self.watchdog:
            self.env.send(reply)
        return played

    def _book(self, played: list[Round]) -> None:
        self.report.requests += 1
        for table, spoiled, ending, deciding, decision in played:
            seat = table.trajectories.seat
            if spoiled is not None:
                table.trajectories.drop(spoiled)
            if table.recorded and ending is not None:
                table.trajectories.end(ending)
            if deciding is None or decision is None:
                continue
            self.clock[seat.behavior] += len(deciding.ids)
            if table.recorded:
                table.trajectories.decide(deciding, decision.columns, self.lesson, self.match)
                table.entropies.append(decision.entropy)
            else:
                self.report.opponent_steps[seat] = self.report.opponent_steps.get(seat, 0) + len(deciding.ids)
            if spoiled is not None:
                table.trajectories.drop(np.intersect1d(spoiled, deciding.ids))
                table.decider.forget(spoiled)
        # New parameters left with this reply, so the next request holds the first episodes that began under them.
        self.lesson = self.ordered_lesson
        for table in self.tables.values():
            table.trajectories.note_lesson(self.lesson)

    def _keep_pace(self) -> None:
        if self._reached(self.next_report):
            self._send_report()
        eager = not self.plan.repeatable
        while self.deadlines and ((eager and not self.inbox.empty()) or self._reached(self.deadlines[0])):
            self._await_orders()

    def _reached(self, limits: dict[str, int]) -> bool:
        return any(self.clock[behavior] >= limit for behavior, limit in limits.items())

    def _send_report(self) -> None:
        report, self.report = self.report, Report(lesson=self.lesson)
        report.statistics = self.env.take_statistics()
        entropies: dict[str, list[np.ndarray]] = {}
        for seat, table in self.tables.items():
            if chunk := table.trajectories.take():
                report.chunks.append(chunk)
            entropies.setdefault(seat.behavior, []).extend(table.entropies)
            table.entropies.clear()
        report.entropies = {behavior: np.concatenate(parts) for behavior, parts in entropies.items() if parts}
        deadline = {}
        for behavior, brief in self.briefs.items():
            burst = sum(chunk.steps for chunk in report.chunks if chunk.seat.behavior == behavior)
            own = self.clock[behavior] + brief.pace.lag + burst * brief.pace.covers_bursts
            deadline[behavior] = max(own, self.deadlines[-1].get(behavior, 0)) if self.deadlines else own
            self.next_report[behavior] = self.clock[behavior] + brief.pace.report_every
        self.deadlines.append(deadline)
        self.post(report)

    def _await_orders(self) -> None:
        started = time.perf_counter()
        orders = self.inbox.get()
        self.report.waiting_seconds += time.perf_counter() - started
        self.deadlines.popleft()
        self._obey(orders)

    def _meet(self, met: dict[Seat, BehaviorSpec]) -> None:
        """Ask for the policies of new seats, and wait for them."""
        self.specs |= met
        self.report.met, starting = met, not self.tables
        self._send_report()
        while self.deadlines:
            self._await_orders()
        if starting:
            self.report.waiting_seconds = 0.0

    def _obey(self, orders: Orders | None) -> None:
        if orders is None:
            raise Dismissed
        for behavior, brief in orders.briefs.items():
            self.briefs[behavior] = brief
            self.next_report[behavior] = self.clock[behavior] + brief.pace.report_every
        sessions = {}
        for seat, (policy, recorded) in orders.roles.items():
            brief = self.briefs[seat.behavior]
            if seat not in self.tables:
                trajectories = (GroupTrajectories if brief.with_mates else Trajectories)(seat, brief.time_horizon)
                self.tables[seat] = Table(Decider(self.specs[seat], brief.deterministic, self.random), trajectories)
            if policy.version not in sessions:
                sessions[policy.version] = open_session(policy.model, brief.threads)
            self.tables[seat].decider.use(sessions[policy.version])
            self.tables[seat].recorded = recorded
        if orders.parameters is not None:
            self.env.set_parameters(orders.parameters)
        self.reset_ordered |= orders.reset
        self.ordered_lesson, self.match = orders.lesson, orders.match

    def _reset(self) -> None:
        with self.watchdog:
            self.env.reset()
        for table in self.tables.values():
            table.trajectories.drop_all()
            table.decider.memories.clear()
        self.reset_ordered, self.lesson = False, self.ordered_lesson


def _joined(parts: list[Actions], spec: BehaviorSpec) -> Actions:
    none = Actions(np.zeros((0, spec.actions.continuous), np.float32), np.zeros((0, len(spec.actions.branches)), int))
    return Actions(*map(np.concatenate, zip(none, *parts)))

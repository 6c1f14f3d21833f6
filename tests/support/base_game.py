"""What the tests' own games share."""

import numpy as np

from paceline_envs.adapters.common import LocalEnv


class BaseGame(LocalEnv):
    def __init__(self, options):
        self.rng = np.random.default_rng(options.seed)
        self.statistics = []
        self.parameters = {}

    def set_parameters(self, parameters):
        self.parameters |= {name: sampler.values[0] for name, sampler in parameters.items()}

    def take_statistics(self):
        taken = self.statistics
        self.statistics = []
        return taken

    def close(self):
        pass

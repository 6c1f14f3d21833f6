"""The cue game with environment parameters: `gain` multiplies the reward, and `crash` ends the whole process."""

import os

from support.cue_game import Cues


class Adjustable(Cues):
    def __init__(self, options):
        super().__init__(options, [{}])

    def set_parameters(self, parameters):
        values = {name: sampler.values[0] for name, sampler in parameters.items()}
        if values.get("crash"):
            os._exit(9)
        self.crowds[0].gain = values.get("gain", 1)

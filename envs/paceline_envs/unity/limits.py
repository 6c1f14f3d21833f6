"""How much a game or a recording can make us hold. All are far above real use."""

MIB = 2**20

MESSAGE_BYTES = 256 * MIB  # one request from a game
OBSERVATION_VALUES = 64 * MIB  # one observation of one sensor, decoded
ACTION_VALUES = MIB  # a behaviour's continuous actions plus its discrete choices
REQUEST_DECODED_BYTES = 2048 * MIB  # the observations of one behaviour in one request, decoded
DEMO_RECORD_BYTES = 64 * MIB
DEMO_DECODED_BYTES = 16384 * MIB  # the observations of one recording, decoded

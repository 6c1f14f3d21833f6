"""How is a step made fast? Algorithms see only `backend.Backend`."""

"""The bridge to Unity's ML-Agents package: its protocol, its builds and its recordings."""

"""Built-in tasks. Each runs inside the trainer, or behind a stand-in for a Unity player."""

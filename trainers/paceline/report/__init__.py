"""One HTML page that plots and compares runs."""

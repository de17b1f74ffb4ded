"""The parts of compile_backend.py."""

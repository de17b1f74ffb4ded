"""The parts of train_step.py."""

"""Find logs and checkpoints under the watched paths, and notice when they change."""

"""Take a trained model to an Arm Ethos-U NPU in one command."""

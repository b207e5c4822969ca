"""The PennyLane plugin: the template, the devices and the gradient transform."""

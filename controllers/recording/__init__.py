"""Recording a log to calibrate from: the probe, the program, and what they find."""

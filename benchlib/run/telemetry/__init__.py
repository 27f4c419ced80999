"""What the machine did during a trial, seen from outside the trial's processes."""

"""What each op is on the device. One file for each family."""

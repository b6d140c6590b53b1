"""Running attempts in the driver and in further processes on its machine."""

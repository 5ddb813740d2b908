"""Three engines behind one interface."""

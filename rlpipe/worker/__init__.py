"""The entry points of the process that trains. They join `training` and `search`."""

"""The work of the commands that read a store, in a module named for each."""

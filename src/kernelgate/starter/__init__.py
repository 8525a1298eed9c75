"""Creates the files that `kernelgate init` adds to a user's repository."""

"""What lies outside the program: git, files, the machine and Python environments."""
